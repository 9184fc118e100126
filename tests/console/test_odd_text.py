"""Names and log lines with escape codes, quotes and line breaks stay text wherever they show."""

import json
import re
import unittest

from operating import ODD, OperatorTest, fetch

SHOWN = r'\x1b]0;"title"\x07\x1b[41m\ {x}\n'
LABEL = r"\\x1b]0;\"title\"\\x07\\x1b[41m\\ {x}\n"


class OddText(OperatorTest):
    def setUp(self) -> None:
        super().setUp()
        self.supervisor("--metrics=0")
        self.agent(ODD)
        self.agent("plain")
        self.script(f"print({ODD + 'next'!r}, flush=True); wait_for('done')", ODD + ".py")
        self.launch("--detach", "--nnodes=2", ODD + ".py")
        self.wait_until(lambda: self.troupe("logs", "1").count("next") == 2)
        self.order("report", ODD)
        self.submit()
        self.job_when(lambda job: job["history"]["scalars"], "2")

    def test_on_the_screen_in_json_and_in_labels(self) -> None:
        for words, shown in (
            (("status",), SHOWN + ".py"),
            (("status", "2"), SHOWN),
            (("watch", "1", "--once"), SHOWN),
            (("logs", "1"), f"[rank 1] {SHOWN[:-2]}\n"),
        ):
            terminal = self.on_terminal(*words, columns=200)
            self.assertEqual(terminal.end(), 0)
            self.assertIn(shown, terminal.text())
            self.assertNotRegex(terminal.received, b"[\x1b\x07]")
        watch = self.on_terminal("watch", "2", columns=200)
        watch.see(rf"^0 +\d+ +{re.escape(SHOWN)} +training")
        watch.see(rf"^{re.escape(SHOWN)} [\d.]+")
        self.assertNotRegex(watch.received, rb"\x1b\]|\x07|\x1b\[41m")

        cluster = self.status()
        self.assertIn(ODD, [node["name"] for node in cluster["nodes"]])
        self.assertEqual(cluster["jobs"][0]["model"], ODD + ".py")
        self.assertEqual(list(cluster["jobs"][1]["history"]["scalars"]), [ODD])
        lines = map(json.loads, self.troupe("logs", "1", "--json", "--rank=0").splitlines())
        self.assertEqual(list(lines), [{"rank": 0, "text": each} for each in (ODD[:-1], "next")])

        page = fetch(cluster["metrics"])[1]
        self.assertIn(f'troupe_node_up{{node="{LABEL}"}} 1\n', page)
        self.assertIn(f'troupe_job_info{{job_id="1",model="{LABEL}.py"}} 1\n', page)
        self.assertIn(f'troupe_job_scalar{{job_id="2",name="{LABEL}"}} ', page)

    def test_a_node_name_that_is_no_text_is_refused(self) -> None:
        self.assertIn("must be UTF-8", self.troupe("agent", "--name=n\udcff", status=2))


if __name__ == "__main__":
    unittest.main()
