"""`exec` leaves a program the model that its own `.env` file names."""

import pytest
from lab import said

from afclaude_gateway.clients import dotenv


@pytest.mark.parametrize(
    "name, content, arguments, is_found",
    [
        ("work/.env", b"A=1\r\nOPENAI_MODEL = eu\r\n", [], True),
        ("work/.env.local", "export OPENAI_MODEL=eu".encode("utf-16"), [], True),
        (".env", b"\xef\xbb\xbfOPENAI_MODEL=eu", [], True),
        ("work/app/.env", b"OPENAI_MODEL=eu", ["python", "app/main.py"], True),
        ("work/app/prod.env", b"OPENAI_MODEL=eu", ["node", "--env-file=app/prod.env"], True),
        ("work/app/.env", b"OPENAI_MODEL=eu", [], False),
        ("work/.env.example", b"OPENAI_MODEL=eu", [], False),
        ("work/.env", b"# OPENAI_MODEL=eu\nOPENAI_MODEL_NAME=eu", [], False),
    ],
)
def test_the_files_that_a_program_may_load(
    tmp_path, monkeypatch, name, content, arguments, is_found
):
    (tmp_path / "work" / "app").mkdir(parents=True)
    (tmp_path / "work" / "app" / "main.py").touch()
    (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path / "work")
    assert bool(dotenv.names_in(dotenv.files_for(arguments), ["OPENAI_MODEL"])) == is_found


def test_exec_does_not_hide_it(lab):
    (lab.work / ".env").write_text("OPENAI_MODEL=eu")
    lab.stand_in("program", "print(os.environ.get('OPENAI_MODEL', 'left to the program'))")
    assert "left to the program" in said(lab.run("exec", "program", deployment="cedar"))


def test_with_several_places_nor_one_in_a_folder_below(lab):
    eu = {"Sku": "DataZoneStandard", "Region": "swedencentral"}
    lab.save_settings(Models={"amber": {"Sku": "GlobalStandard"}, "cedar": eu})
    (lab.work / "src" / "app").mkdir(parents=True)
    (lab.work / "src" / "app" / ".env").write_text("OPENAI_MODEL=cedar")
    lab.stand_in("program", "print(os.environ.get('OPENAI_MODEL', 'left to the program'))")
    assert "left to the program" in said(lab.run("exec", "program"))
