"""The fixtures that all tests share, and the profiles for Hypothesis."""

import signal
import subprocess

import pytest
import trustme
from hypothesis import HealthCheck, settings
from lab import EVERY_MODEL, PYTHON, ROOT, Lab, Stranger, serving

HOSTS = (
    "localhost",
    "management.azure.com",
    "*.services.ai.azure.com",
    "*.cognitiveservices.azure.com",
    "*.openai.azure.com",
)

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=2000)
settings.load_profile("quick")

# A shell starts a background job with SIGINT ignored, and the product would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def new_lab(tmp_path_factory):
    """A function that makes a Lab. The archive and the certificates are built only once."""
    folder = tmp_path_factory.mktemp("built")
    archive = folder / "afclaude.pyz"
    subprocess.run([PYTHON, ROOT / "zipapp" / "build.py", archive], check=True, capture_output=True)
    authority = trustme.CA()
    authority_file = folder / "authority.pem"
    authority.cert_pem.write_to_path(str(authority_file))
    tls = serving(authority, *HOSTS)

    def make_lab():
        return Lab(tmp_path_factory.mktemp("lab"), archive, tls, authority_file)

    return make_lab


@pytest.fixture
def lab(new_lab):
    """A Lab for this test alone."""
    made = new_lab()
    yield made
    made.close()


@pytest.fixture
def foundry(lab):
    """The simulator of this test's Lab."""
    return lab.foundry


@pytest.fixture(scope="session")
def gateway(new_lab):
    """One gateway with every deployment, shared by tests that change no setting.

    Its simulator is `gateway.foundry`.
    """
    made = new_lab()
    served = made.serve(config={"Endpoint": made.foundry.url, **EVERY_MODEL})
    served.foundry = made.foundry
    yield served
    made.close()


@pytest.fixture
def stranger(lab):
    """Starts another program on a loopback port, or on any free one."""

    def start(port=0):
        lab.servers.append(Stranger(port))
        return lab.servers[-1]

    return start
