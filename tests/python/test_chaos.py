"""Random faults in exact mode. CHAOS_FAULTS says how many."""

import os
import random
import signal
import unittest

from harness import CANCELLED, ScriptTest

ENDLESS = """
    model = make_model(nn.BatchNorm1d(8), nn.Dropout(0.2)).float()
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    loader = DataLoader(make_samples(200), batch_size=24, shuffle=True)
    held_out = DataLoader(make_samples(50), batch_size=8)
    job = troupe.Job(model=model, optimizer=optimizer, scheduler=scheduler)
    best = 9.0
    for epoch in job.epochs(10**6):
        model.train()
        for step in job.steps(loader):
            for x, y in step:
                pace()
                step.backward(cross_entropy(model(x.float()), y))
            optimizer.step()
        scheduler.step()
        model.eval()
        losses = job.map(lambda b: cross_entropy(model(b[0].float()), b[1]).item(), held_out)
        best = min(best, sum(losses) / len(losses))
        optimizer.param_groups[0]["weight_decay"] = best / 10
        if job.once(lambda: os.path.exists("last") and epoch >= int(Path("last").read_text())):
            break
    note("last", epoch)
"""


class Chaos(ScriptTest):
    def test_chaos_in_exact_mode_leaves_the_same_bytes(self) -> None:
        chance = random.Random(int(os.environ.get("CHAOS_SEED", "1")))
        faults = int(os.environ.get("CHAOS_FAULTS", "6"))
        self.script(ENDLESS)
        self.slow_down(0.005)
        size = 3
        self.start(size, exact="true", shards=4)
        for _ in range(faults):
            pids = self.trains_on(size)
            kind = chance.choice(["kill"] * 4 + ["two", "leave", "scale", "resume"])
            if kind == "scale":
                size = chance.choice([each for each in (2, 3, 4) if each != size])
                self.command("scale", str(size))
            elif kind == "resume":
                self.command("cancel")
                self.end(CANCELLED)
                self.start(size, "--resume", exact="true", shards=4)
            elif kind == "leave":
                os.kill(leaver := chance.choice(pids), signal.SIGTERM)
                self.wait_for("its end", lambda: not os.path.exists(f"/proc/{leaver}"))
            else:
                for pid in chance.sample(pids, 2 if kind == "two" and size > 2 else 1):
                    self.kill(pid)
        self.trains_on(size)
        (self.folder / "first").write_text("0")
        (self.folder / "first").rename(self.folder / "last")
        self.end()
        last = self.notes("last")[0]
        self.assert_every_step_once(9 * (last + 1))
        disturbed = (self.out / "model.safetensors").read_bytes()
        print(f"{faults} faults, {len(self.events('lost'))} workers lost, {9 * last + 9} steps")

        self.out.rename(self.folder / "disturbed")
        (self.folder / "last").write_text(str(last))
        self.speed_up()
        self.start(1, exact="true", shards=4)
        for step in range(0, 9 * last, 1000):
            self.wait_for("more steps", lambda: len(self.events("step")) > step)  # noqa: B023
        self.end()
        self.assertEqual((self.out / "model.safetensors").read_bytes(), disturbed)


if __name__ == "__main__":
    unittest.main()
