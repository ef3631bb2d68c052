"""Tests that mostly wait for jobs, run side by side on one cluster."""

from concurrent.futures import ThreadPoolExecutor


class Stories(dict):
    """`@stories.add` each function of a cluster. A module's fixture starts them, and its test awaits each."""

    def add(self, story):
        self[story.__name__] = story
        return story

    def start(self, request, cluster):
        """Only those that this run of pytest selected."""
        items = [item for item in request.session.items if item.module is request.module]
        names = [item.callspec.params["story"] for item in items if "story" in item.fixturenames]
        with ThreadPoolExecutor(len(names)) as pool:
            yield {name: pool.submit(self[name], cluster) for name in names}
