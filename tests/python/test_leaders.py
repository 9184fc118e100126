"""The leader, what it does alone, and the code around the steps."""

import unittest

from harness import ScriptTest
from safetensors.numpy import load_file

TOP = """
    model, criterion = make_model(nn.LeakyReLU()), nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    loader = DataLoader(make_samples(), batch_size=20, shuffle=True)
    job = troupe.Job(model=model, optimizer=optimizer)

    def train():
        for step in job.steps(loader):
            for x, y in step:
                step.backward(criterion(model(x), y), first=x[:, 0].mean())
            optimizer.step()
            pace()
        return step
"""


class Leaders(ScriptTest):
    def test_map_and_once_are_complete_although_workers_die_in_them(self) -> None:
        self.script(
            TOP
            + """
    leader = job.leader
    job.on_leader(lambda: note("leaders", os.getpid()))

    def score(batch):
        die("in-map", epoch == 1 and not leader)
        x, y = batch
        return {"hits": (model(x).argmax(1) == y).sum(), "first": x[0, 0].item()}

    def save():
        die("in-once", epoch == 2)
        note("saved", epoch)
        return os.getpid()

    for epoch in job.epochs(4):
        train()
        scores = job.map(score, DataLoader(make_samples(50), batch_size=7))
        saver = job.once(save)
        assert (saver == os.getpid()) == bool(leader)
        job.log(hits=sum(each["hits"] for each in scores))
        if leader:
            note("scores", [[int(each["hits"]), each["first"]] for each in scores])
            print("epoch", epoch, "is done")
    keep(model)
    """
        )
        printed = self.run_job(3)
        self.assert_fired("in-map", "in-once")
        self.assert_model(self.alone())
        self.assertEqual(self.notes("scores"), self.notes("alone-scores"))
        self.assertEqual(self.notes("saved"), [0, 1, 2, 3])
        self.assertEqual(len(set(self.notes("leaders"))), 2)
        self.assertEqual([printed.count(f"epoch {n} is done") for n in (2, 3)], [1, 1], printed)
        logged = {name for each in self.events("scalars") for name in each["values"]}
        self.assertEqual(logged, {"hits", "first"})
        self.assertEqual(len(self.events("lost")), 2, "a newcomer must not run past the job's end")

    def test_a_newcomer_has_the_ordinary_variables_and_repeats_no_top_of_an_epoch(self) -> None:
        self.script(
            TOP
            + """
    def main():
        best, patience, began = 9.0, 0, time.time()
        for epoch in job.epochs(10_000):
            optimizer.param_groups[0]["lr"] *= 0.99
            with torch.no_grad():
                model[0].bias.mul_(0.9)
            if epoch == 0:
                model[1].negative_slope, criterion.label_smoothing = 0.3, 0.1
            train()
            loss = sum(job.map(lambda b: cross_entropy(model(b[0]), b[1]).item(), held_out))
            best, patience = (loss, 0) if loss < best - 5 else (best, patience + 1)
            if patience == 150:
                break
        job.once(lambda: note("end", [epoch, round(best, 9)]))

    held_out = DataLoader(make_samples(30), batch_size=10)
    main()
    keep(model)
    """
        )
        self.slow_down()
        self.start(1)
        first = self.trains_on(1)[0]
        self.command("scale", "2")
        self.trains_on(2)
        self.kill(first)
        self.speed_up()
        self.end()
        self.assert_model(self.alone())
        self.assertEqual(self.notes("end"), self.notes("alone-end"))

    def test_a_standby_has_done_the_imports_and_a_newcomer_passes_on_what_it_has_got(self) -> None:
        self.script(
            """
    note("preloaded", "yaml" in sys.modules)
    import yaml
    best, rows = 9, torch.arange(1000)
    """
            + TOP
            + """
    for epoch in job.epochs(10_000):
        train()
        best = 1 if epoch == 0 else best
        if job.once(Path("stop").exists):
            break
    job.once(lambda: note("best", best))
    """
        )
        self.slow_down(0.05)
        self.start(2, "--standby")
        self.wait_for("an epoch", lambda: len(self.events("step")) > 10)
        for _ in range(3):
            self.kill(self.trains_on(2)[0])
        (self.folder / "stop").touch()
        self.end()
        self.assertEqual(self.notes("best"), [1])
        self.assertEqual(self.notes("preloaded")[:4], [False, False, True, True])
        last = load_file(max(self.out.glob("checkpoints/*/state.safetensors")))
        self.assertEqual([name for name in last if name.endswith(".rows")], [], "data is no state")

    def test_the_next_leader_has_what_only_the_first_has_changed(self) -> None:
        self.script(
            TOP
            + """
    best, kept, total = 0, None, 0
    for epoch in job.epochs(3):
        for step in job.steps(loader):
            for x, y in step:
                total += len(y)
            die("leader", step.number == 7 and job.leader)
        if job.leader and (score := [9, 5, 7][epoch]) > best:
            best, kept = score, {"epoch": torch.tensor(epoch)}
    if job.leader:
        note("best", [best, kept["epoch"].item()])
    """
        )
        self.assertRegex(self.run_job(2), "adds up total.*step.metrics")
        self.assert_fired("leader")
        self.assertEqual(self.notes("best"), [[9, 0]])

    def test_a_logger_that_only_the_first_leader_opened_costs_one_worker(self) -> None:
        self.script(
            TOP
            + """
    if job.leader:
        logger = open("epochs.notes", "a", buffering=1)
    for epoch in job.epochs(200):
        train()
        if job.leader:
            die("leader", epoch == 1)
            print(epoch, file=logger)
    keep(model)
    """
        )
        self.slow_down()
        self.start(3)
        self.wait_for("a new leader", lambda: len(self.notes("epochs")) > 2)
        self.speed_up()
        self.assertIn("job.on_leader", self.end())
        self.assert_fired("leader")
        self.assertEqual(len(self.events("lost")), 2, self.story())
        self.assertEqual(self.notes("epochs")[-1], 199)
        self.assert_model(self.alone())

    def test_the_end_of_the_script_is_run_again_if_the_leader_dies_in_it(self) -> None:
        self.script(
            TOP
            + """
    for epoch in job.epochs(2):
        train()
    if job.leader:
        import atexit
        die("after-the-loop")
        atexit.register(note, "report", model[0].weight.sum().item())
        atexit.register(time.sleep, 3 * IN_JOB)  # Longer than a cancel would allow.
    keep(model)
    """
        )
        self.run_job(2, cancel_grace="1s")
        self.assert_fired("after-the-loop")
        self.assert_every_step_once(10)
        self.assert_model(self.alone())
        (report,) = self.notes("report")
        self.assertAlmostEqual(report, self.notes("alone-report")[0], 9)

    def test_a_long_evaluation_is_no_hang_and_a_death_meanwhile_is_survived(self) -> None:
        self.script(
            TOP
            + """
    for epoch in job.epochs(2):
        train()
        if job.leader and fires("evaluation"):
            while not os.path.exists("go"):
                time.sleep(0.05)
            time.sleep(7)
    keep(model)
    """
        )
        self.start(3, step_timeout="3s")
        self.wait_for("the evaluation", (self.folder / "evaluation.fired").exists)
        self.kill(max(self.events("ranked")[-1]["workers"], key=lambda each: each["worker"])["pid"])
        (self.folder / "go").touch()
        self.end()
        self.assertEqual(len(self.events("lost")), 1, self.story())
        self.assert_every_step_once(10)
        self.assert_model(self.alone())


if __name__ == "__main__":
    unittest.main()
