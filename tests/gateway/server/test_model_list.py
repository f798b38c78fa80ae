"""/v1/models."""


def test_each_chat_model_has_a_tier_for_claude_desktop(lab, foundry):
    config = {
        "Endpoint": foundry.url,
        "Models": {
            "big": {"Deployment": "cedar", "Model": "gpt-5.6-sol"},
            "small": {"Deployment": "basalt", "Model": "claude-haiku-4-5"},
            "vectors": {"Deployment": "grove", "Api": "embeddings"},
        },
        "Roles": {"Default": "big", "Opus": "big"},
    }
    big, small, vectors = lab.serve(config=config).call("/v1/models").json["data"]
    assert (big["anthropic_family_tier"], big["is_family_default"]) == ("opus", True)
    assert (small["anthropic_family_tier"], small["max_input_tokens"]) == ("haiku", 200_000)
    assert "anthropic_family_tier" not in vectors


def test_a_gateway_with_only_embeddings_has_a_list_too(lab):
    gateway = lab.serve("grove", Foundry__Api="embeddings")
    listed = gateway.call("/v1/models?client_version=1.0").json
    assert [model["id"] for model in listed["data"]] == ["grove"]
    assert listed["models"] == []
