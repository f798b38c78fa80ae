"""A request for embeddings that names no embedding model."""


def embed(gateway, model):
    return gateway.call("/v1/embeddings", {"model": model, "input": "quince"})


def test_the_right_name_is_told_and_no_chat_model_is_blamed(lab, foundry):
    models = {"amber": "amber", "vectors": {"Deployment": "grove", "Api": "embeddings"}}
    gateway = lab.serve(config={"Endpoint": foundry.url, "Models": models})
    assert "Ask for 'vectors'" in embed(gateway, "text-embedding-ada-002").error_message
    assert foundry.seen == []
    assert "makes no embeddings" in embed(gateway, "amber").error_message
    assert embed(gateway, "vectors").status == 200


def test_a_gateway_for_one_embedding_model_takes_any_name(lab):
    assert embed(lab.serve("grove", Foundry__Api="embeddings"), "any").status == 200
