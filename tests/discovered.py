"""Resources and deployments, as a search of Azure would return them."""

from afclaude_gateway.azure import discovery, endpoint

GPT = "gpt-5.6-sol"
GLOBAL = "GlobalStandard"
ZONE = "DataZoneStandard"
SUBSCRIPTION = discovery.Subscription("sub", "Team", "tenant", "", "", True)


def deployed(name, sku=GLOBAL, quota=500_000, model=GPT, **more):
    vendor = "Anthropic" if model.startswith("claude") else "OpenAI"
    return discovery.Deployment(name, vendor, model, quota, sku, **more)


def resource(region, *deployments, tenant="tenant"):
    address = endpoint.parse(f"{region}.services.ai.azure.com")
    subscription = SUBSCRIPTION._replace(tenant=tenant)
    return discovery.Resource("", region, region, subscription, address, list(deployments))


def random_resources(chance):
    skus = [GLOBAL, ZONE, "Standard", "ProvisionedManaged", "DataZoneProvisionedManaged"]
    resources = []
    for region in ("swedencentral", "francecentral", "eastus2", "southindia"):
        deployments = []
        for name in chance.sample("abc", chance.randint(1, 3)):
            quota = chance.choice([10_000, 400_000, 900_000])
            deployments.append(deployed(name, chance.choice(skus), quota))
        resources.append(resource(region, *deployments))
    return resources
