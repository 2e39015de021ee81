"""Somebody who edits a running plant by the manual, while its processes are killed at random."""

import time
from contextlib import suppress
from copy import deepcopy
from subprocess import TimeoutExpired

import psycopg

from models.times import format_time
from tests.chaos.edits.kinds import LONGEST_WINDOW_MS, Editor
from tests.chaos.edits.oracle import STEP_MS, Edition
from tests.chaos.edits.plant import SITES
from tests.support import wait_for

_KILL_CHANCE = 0.7
_KILLS_WITHIN_S = 7  # An edit is noticed, tried, stored and rebuilt in about this time.


class Operator:
    def __init__(self, plant, fridges, outputs, rng):
        self.kills = 0
        self._plant, self._fridges, self._outputs = plant, fridges, outputs
        self._rng = rng

    def edit(self, *changes):
        plant, design = self._plant, self._plant.design
        least, alerts_before = plant.settle(self._fridges), self._outputs.alerts()
        source, editor = design.source.name, Editor(plant, self._rng)
        self._say(*[change(editor) for change in changes])
        editor.finish()
        self._take_up(restarts_edge=design.source.name != source)
        most = self._fridges.bounds()[1]
        for it in design.rules:
            if it.rule != it.editions[-1].rule:
                it.editions.append(Edition(it.rule, least, most))
        for sink in (it for it in design.sinks if it.known_alerts == ()):
            sink.known_alerts = alerts_before, self._outputs.alerts()
        plant.send_once(design.beacons[design.watched - 1])

    def edit_unclearly(self):
        plant, running = self._plant, self._plant.design
        alerts = self._outputs.alerts
        wait_for(lambda: any(it["rule"] in running.quiet.names for it in alerts()), "an incident")
        plant.design, deployments = deepcopy(running), self._outputs.deployments()
        self._say(Editor(plant, self._rng).rename_unclearly())
        new, plant.design = plant.write(plant.design), running
        planned = plant.run("plan", new, status=2)
        assert f"was: {running.quiet.name}" in planned.out + planned.err
        refusals = [worker.output().count("is refused") for worker in plant.workers]
        new.replace(plant.config)
        for worker, before in zip(plant.workers, refusals, strict=True):
            wait_for(lambda it=worker, n=before: it.output().count("is refused") > n, "a refusal")
        plant.settle(self._fridges)
        plant.write(running).replace(plant.config)
        assert self._outputs.deployments() == deployments

    def repartition(self):
        plant = self._plant
        plant.settle(self._fridges)
        plant.design.partitions += self._rng.randint(1, 2)
        self._say(f"repartition {plant.design.partitions}")
        self._run_through_a_kill("repartition", plant.design.partitions)
        self._outputs.follow_anew()
        plant.write(plant.design).replace(plant.config)
        self._kill_a_worker()
        plant.wait_ready()

    def replace(self):
        plant, rng = self._plant, self._rng
        sink = rng.choice([it for it in plant.design.sinks if it.takes])
        # Every window that overlaps the stretch has closed, whatever its length is or will be.
        steps = LONGEST_WINDOW_MS // STEP_MS + 10
        wait_for(lambda: len(self._fridges.sent) > steps * len(SITES), "a long enough history")
        judged = self._fridges.sent[: plant.settle(self._fridges)]
        times = range(judged[0].time, judged[-1].time - LONGEST_WINDOW_MS, STEP_MS // 2)
        start, end = sorted(rng.sample(times, 2))
        source = ["--from-raw"] * rng.randint(0, 1)
        self._say(f"{sink.name} is replaced from {start} to {end} {source}")
        if sink.takes is plant.design.fridge and sink.settings["type"] == "sql":
            self._damage(sink.settings["table"], start, end)
        stretch = "--from", format_time(start), "--to", format_time(end)
        self._run_through_a_kill("replay", *stretch, *source, "--replace", sink.name)
        sink.replaced.append((start, end, getattr(sink.takes, "rule", None)))

    def _take_up(self, restarts_edge):
        plant, deployments = self._plant, self._outputs.deployments()
        plant.run("plan", new := plant.write(plant.design))
        new.replace(plant.config)
        edge_goes_first = restarts_edge and self._rng.random() < 0.5
        if edge_goes_first:
            self._restart_edge()
        self._kill_a_worker()
        wait_for(lambda: self._outputs.deployments() > deployments, "the edit to be taken up")
        plant.wait_ready()
        if restarts_edge and not edge_goes_first:
            self._restart_edge()
        plant.settle(self._fridges)

    def _restart_edge(self):
        assert self._plant.edge.stop() == 0
        self._plant.edge.start().wait_for_output("is ready")

    def _kill_a_worker(self):
        if self._rng.random() < _KILL_CHANCE:
            time.sleep(self._rng.uniform(0, _KILLS_WITHIN_S))
            self._rng.choice(self._plant.workers).restart()
            self.kills += 1

    def _run_through_a_kill(self, *arguments):
        plant = self._plant
        if self._rng.random() < _KILL_CHANCE:
            command = plant.processes.headwater(*arguments, config=plant.config)
            with suppress(TimeoutExpired):
                command.child.process.wait(self._rng.uniform(1, 4))
            self.kills += command.running
            command.kill()
        done = plant.processes.run(*arguments, config=plant.config)
        assert done.returncode == 0, done.stderr

    def _damage(self, table, start, end):
        """It changes some rows, deletes some, and doubles the rest."""
        within = f"time >= to_timestamp({start / 1000}) AND time < to_timestamp({end / 1000})"
        with psycopg.connect(self._plant.postgres) as database:
            database.execute(f"UPDATE {table} SET temp = -temp WHERE {within} AND temp > 8")
            database.execute(f"DELETE FROM {table} WHERE {within} AND temp = 8")
            database.execute(f"INSERT INTO {table} SELECT * FROM {table} WHERE {within}")

    @staticmethod
    def _say(*words):
        print(time.strftime("%T"), "; ".join(words))
