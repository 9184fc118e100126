"""Whatever happens to the workers, the result is that of one process."""

import unittest

from harness import CANCELLED, ScriptTest

TOP = """
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.9)
    order = torch.Generator().manual_seed(5)
    loader = DataLoader(make_samples(98), batch_size=16, shuffle=True, generator=order)
"""
WITHOUT_TROUPE = """
    for epoch in range(200):
        for index, (x, y) in enumerate(loader, 1):
            cross_entropy(model(x), y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1 * index)
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()
    keep(model)
"""
PLAIN = """
    import atexit
    atexit.register(lambda: job_has_ended or time.sleep(60))  # It must not hold up a cancel.
    job_has_ended = False
    job = troupe.Job(model=model, optimizer=optimizer, scheduler=scheduler)
    for epoch in job.epochs(200):
        for index, step in enumerate(job.steps(loader), 1):
            for x, y in step:
                step.backward(cross_entropy(model(x), y))
            nn.utils.clip_grad_norm_(model.parameters(), 0.1 * index)
            optimizer.step()
            optimizer.zero_grad()
            pace()
        scheduler.step()
    job_has_ended = True
"""
RANDOM = """
    class Augmented(torch.utils.data.Dataset):
        samples = make_samples(92)

        def __len__(self):
            return 92

        def __getitem__(self, index):
            x, y = self.samples[index]
            return x + 0.1 * torch.randn(6) + 0.1 * random.random() * numpy.random.rand(), y

    # With a small eps, batch norm over four samples would magnify rounding without bound.
    model = make_model(nn.BatchNorm1d(8, eps=0.1), nn.Dropout(0.2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=50)
    loader = DataLoader(Augmented(), batch_size=12, shuffle=True, num_workers=2)
    job = troupe.Job(model=model, optimizer=optimizer)
    for epoch in job.epochs(int(sys.argv[1])):
        for step in job.steps(loader, micro_batch=4):
            for x, y in step:
                step.backward(cross_entropy(model(x), y), scaler=scaler)
            scaler.step(optimizer)
            scaler.update()
            pace()
    keep(model)
"""


class Histories(ScriptTest):
    def live_through_everything(self, *script: str) -> None:
        self.slow_down()
        self.start(3, *script)
        self.kill(self.trains_on(3)[0])
        self.kill(self.trains_on(3)[1])
        self.trains_on(2)
        self.command("scale", "1")
        self.trains_on(1)
        self.command("scale", "4")
        self.trains_on(4)
        self.command("cancel")
        self.end(CANCELLED)
        self.speed_up()
        self.run_job(2, "--resume", *script)
        self.assertEqual(len(self.events("lost")), 2, self.story())

    def test_a_plain_script_ends_as_it_does_without_troupe(self) -> None:
        self.script(TOP + WITHOUT_TROUPE, "without.py")
        self.script(TOP + PLAIN)
        self.live_through_everything()
        self.assert_every_step_once(1400)
        self.assert_model(self.alone("without.py"))

    def test_random_numbers_batch_norm_and_a_scaler_end_as_under_plain_python(self) -> None:
        self.script(RANDOM)
        self.live_through_everything("train.py", "100")
        self.assert_every_step_once(800)
        self.assert_model(self.alone("train.py", "100"))


if __name__ == "__main__":
    unittest.main()
