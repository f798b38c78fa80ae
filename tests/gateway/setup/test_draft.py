"""What `setup` writes into a file, however that was written."""

import json
import random

import pytest
from discovered import deployed, random_resources, resource

from afclaude_gateway.config import tree
from afclaude_gateway.setup.draft import SettingsDraft
from afclaude_gateway.setup.offers import Search, offers_in
from afclaude_gateway.setup.plan import Plan

HOST = '"eastus2.services.ai.azure.com"'
FILES = [
    "// 1",
    f'{{ // 1\n "endpoint": {HOST}, /* 2 */ "Deployment": "a", // 3\n}}',
    f'{{"Endpoint": {HOST}, "Models": {{/* 1 */ "main": "a", "b": {{/* 2 */}}}}}}',
    f'{{"Endpoint": {HOST}, "models": {{"main": [ // 1\r\n"a", /* 2 */ "b", "a"]}}}}',
    f'{{"Foundry": {{"Endpoint": {HOST}, /* 1 */ "ModelRoles": {{"Haiku": "b"}}}}}}',
    f'{{"Foundry__Endpoint": {HOST}, // 1\n"Foundry:Models:main": "a", "Models": {{"b": "b"}}}}',
    f'{{"Models": {{"main": {{"0": "a", "1": "b", "Endpoint": {HOST}}}}}}} // 1',
    f'{{"Models": {{"a": {{"Endpoint": {HOST}}}}}, "Foundry__Models__a__Api": "chat"}} // 1',
    '{"Models": {}, "Roles": {"Haiku": null}, "AFClaude": {/* 1 */ "Tls": {"Strict": false}}}',
]


def set_up(path, *resources):
    draft = SettingsDraft(path)
    searched = {each.endpoint.identity for each in resources}
    Plan(search=Search(searched, offers_in(list(resources)), False)).carry_out(draft.section)
    draft.save()
    assert SettingsDraft(path).section.to_json() == draft.section.to_json()
    return draft


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.json"


@pytest.mark.parametrize("text", FILES, ids=range(len(FILES)))
def test_any_form_of_file_gets_what_was_planned_and_keeps_its_comments(path, text):
    path.write_bytes(text.encode("utf-16"))
    paid = deployed("paid", "GlobalProvisionedManaged")
    set_up(path, resource("eastus2", deployed("a"), deployed("b"), deployed("c"), paid))
    assert tree.comments_in(path.read_bytes().decode("utf-16")) == tree.comments_in(text)
    chance = random.Random(text)
    for _ in range(3):
        set_up(path, *random_resources(chance))


def test_a_file_that_nobody_edited_stays_plain_json_in_one_layout(path):
    chance = random.Random(1)
    for _ in range(4):
        set_up(path, *random_resources(chance))
        assert path.read_text() == json.dumps(json.loads(path.read_text()), indent=2) + "\n"


def test_a_comment_stays_with_its_target_when_others_come_and_go(path):
    set_up(path, resource("eastus2", deployed("one"), deployed("two"), deployed("three")))
    path.write_text(path.read_text().replace('"Deployment": "two",', '"Deployment": "two", // ok'))
    paid = deployed("paid", "GlobalProvisionedManaged")
    draft = set_up(path, resource("eastus2", deployed("two"), deployed("four"), paid))
    assert '"Deployment": "two", // ok' in path.read_text() and not draft.loses_comments
    assert set_up(path, resource("eastus2", paid)).loses_comments
