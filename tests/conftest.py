import subprocess

import pytest
import trustme
from hypothesis import HealthCheck, settings
from lab import EVERY_MODEL, PYTHON, ROOT, Lab, serving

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


@pytest.fixture(scope="session")
def new_lab(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("built"), trustme.CA()
    subprocess.run(
        [PYTHON, ROOT / "zipapp" / "build.py", folder / "afclaude.pyz"],
        check=True,
        capture_output=True,
    )
    authority.cert_pem.write_to_path(str(folder / "authority.pem"))
    tls = serving(authority, *HOSTS)
    return lambda: Lab(
        tmp_path_factory.mktemp("lab"), folder / "afclaude.pyz", tls, folder / "authority.pem"
    )


@pytest.fixture
def lab(new_lab):
    made = new_lab()
    yield made
    made.close()


@pytest.fixture
def foundry(lab):
    return lab.foundry


@pytest.fixture(scope="session")
def gateway(new_lab):
    """One gateway with every deployment, for tests that change no setting. Its simulator is `gateway.foundry`."""
    made = new_lab()
    served = made.serve(config={"Endpoint": made.foundry.url, **EVERY_MODEL})
    served.foundry = made.foundry
    yield served
    made.close()
