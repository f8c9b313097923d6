"""The site mode on one machine: what it carries, and how it goes on when it cannot start."""

import re
import unittest

from harness import BUILD, SERIES, VADER, copy_of_home, launch, run, scratch
from stalls import QUICK, warnings

PROGRAM = BUILD / "site"
JOB = (BUILD / "pressure", "funnel", 1000)


def home_with(lines):
    home = copy_of_home()
    (home / ".openmpi/mca-params.conf").write_bytes(lines)
    return {"HOME": str(home)}


class Carrying(unittest.TestCase):
    def passes(self, ranks, *arguments, **how):
        result = run("site", ranks, *arguments, **how)
        self.assertEqual((result.out, warnings(result)), ("passed\n", []), result)
        return result

    def test_mpis_rules_hold(self):
        for level in ("single", "multiple"):
            self.passes(4, BUILD / "semantics", level)

    def test_they_hold_in_a_rank_that_polls(self):
        # Stands in for hcoll or ucc, whose parameter makes a rank poll from the start.
        polling = ("-x", f"LD_PRELOAD={BUILD / 'other_collectives.so'}")
        for level in ("single", "multiple"):
            self.passes(4, *polling, BUILD / "semantics", level)
        cpu_seconds = float(run("site", 2, *polling, BUILD / "misuse", "late").out)
        self.assertGreater(cpu_seconds, 0.1)

    def test_spawned_processes_are_the_hosts_and_each_job_has_its_own_segment(self):
        for level in ("single", "multiple"):
            result = self.passes(2, PROGRAM, level, "spawned")
            self.assertEqual(len(re.findall("shmfifo pml: rank . sent [1-9]", result.err)), 4, result)

    def test_windows_and_files_work(self):
        for case in ("windows", "files"):
            self.passes(3, PROGRAM, "single", case, cwd=scratch())

    def test_the_hosts_eager_limit_holds_unless_ours_is_set(self):
        mca = {f"btl_{VADER}_{name}": 131072 for name in ("eager_limit", "max_send_size")}
        self.passes(2, PROGRAM, "single", "head_on", mca=mca)
        result = launch("site", 2, PROGRAM, "single", "head_on", mca=QUICK | mca, env={"SHMFIFO_EAGER_LIMIT": "64k"})
        self.assertIn("shmfifo: deadlock", result.err)

    def test_a_job_ends_though_one_rank_cannot_delete_an_attribute(self):
        self.passes(3, PROGRAM, "single", "undeletable", timeout=20)

    def test_there_is_no_file_to_leave_behind_while_a_rank_has_not_started(self):
        directory, script = scratch(), scratch() / "script"
        script.write_text(f'[ $OMPI_COMM_WORLD_RANK != 1 ] || {{ sleep 1.5; ls {directory}; }}; exec "$@"')
        result = run("site", 2, "sh", script, *JOB, mca={"pml_shmfifo_dir": directory, "pml_shmfifo_keep": "on"})
        self.assertTrue(result.out.startswith("funnel"), result)
        self.assertEqual(len(list(directory.iterdir())), 1)

    def test_a_deadlock_gets_the_report_that_the_pml_gives(self):
        def report(mca):
            result = launch("site", 2, BUILD / "mistakes", "single", "other_tag", mca=QUICK | mca)
            return re.search(r"(?s)shmfifo: deadlock.*tag 21\.", result.err)[0]

        self.assertEqual(report({}), report({"pml": "shmfifo"}))

    def test_the_line_is_read_as_administrators_write_it(self):
        for line in (b"=1", b" = on\r\n", b' = "on"\n', b"\t=\tTrue  # for all jobs\n"):
            result = launch("default", 2, *JOB, env=home_with(b"# shmfifo\npml_shmfifo_enable" + line))
            self.assertEqual((result.senders("pml"), warnings(result)), ({0, 1}, []), result)

    def test_a_site_that_names_its_pml_can_add_ours_and_a_job_that_names_one_gets_that(self):
        env = home_with(b"pml = ob1,shmfifo\npml_shmfifo_enable = on\n")
        self.assertEqual(launch("default", 2, *JOB, env=env).senders("pml"), {0, 1})
        run("vader", 2, *JOB, env=env)
        run("btl", 2, *JOB, env=env)
        run("default", 2, *JOB, env=env, mca={"pml_shmfifo_enable": "off"})

    def test_the_btl_may_be_asked_for_as_well(self):
        result = launch("site", 2, PROGRAM, "single", "spawned", mca={"btl": "self,shmfifo,tcp"})
        self.assertEqual((result.code, result.out, result.senders("pml")), (0, "passed\n", {0, 1}), result)

    def test_a_job_that_is_monitored_is_left_to_the_host(self):
        monitored = {"pml_monitoring_enable": 1}
        if SERIES == "6.0" and launch("default", 2, *JOB, mca=monitored).code != 0:
            self.skipTest("this Open MPI's monitoring crashes without shmfifo too")
        self.assertNotIn("shmfifo", run("default", 2, *JOB, mca=monitored | {"pml_shmfifo_enable": 1}).err)


class GoingOn(unittest.TestCase):
    def goes_on(self, reason, *program, mca=None, **how):
        """The job finishes over the host, with one warning, and leaves no file."""
        directory = scratch()
        result = launch("site", 3, *program, mca={"pml_shmfifo_dir": directory} | (mca or {}), timeout=30, **how)
        self.assertEqual((result.code, result.senders("pml")), (0, set()), result)
        self.assertIn("funnel ranks=3", result.out)
        self.assertEqual(len(warnings(result)), 1, result)
        self.assertRegex(warnings(result)[0], reason)
        self.assertEqual(list(directory.iterdir()), [])

    def in_rank(self, rank, setting):
        # In a file, since the mpirun of 5.0.0 takes quotes off its arguments.
        script = scratch() / "script"
        script.write_text(f'[ $OMPI_COMM_WORLD_RANK != {rank} ] || {setting}; exec "$@"')
        return ("sh", script)

    def test_with_a_bad_setting(self):
        self.goes_on("pml_shmfifo_budget: .* cannot be `lots`", *JOB, mca={"pml_shmfifo_budget": "lots"})
        self.goes_on("rank 2 cannot use it: .*`lots`", *self.in_rank(2, "export SHMFIFO_BUDGET=lots"), *JOB)
        self.goes_on("enable cannot be `maybe`, so it is off", *JOB, mca={"pml_shmfifo_enable": "maybe"})

    def test_with_no_directory(self):
        missing = scratch() / "missing"
        self.goes_on(str(missing), *JOB, mca={"pml_shmfifo_dir": missing})

    def test_with_a_file_that_does_not_fit(self):
        mca = {"pml_shmfifo_pool_size": "1G", "pml_shmfifo_free_list_limit": "32k"}
        self.goes_on("rank 0 cannot use it: .*ulimit", *self.in_rank(0, "ulimit -f 1000000"), *JOB, mca=mca)

    def test_with_ranks_that_do_not_share_the_directory(self):
        elsewhere = self.in_rank(1, f"export OMPI_MCA_pml_shmfifo_dir={scratch()}")
        self.goes_on("rank 1 cannot use it: .*another directory", *elsewhere, *JOB)

    def test_with_a_rank_that_has_it_off(self):
        self.goes_on("rank 1 .* not turned on there", *self.in_rank(1, "export OMPI_MCA_pml_shmfifo_enable=0"), *JOB)

    def test_with_a_build_for_another_series_or_other_options(self):
        self.goes_on(r"not built for this Open MPI v3\.1\.6", "-x", f"LD_PRELOAD={BUILD / 'other_series.so'}", *JOB)
        larger = ("-x", f"LD_PRELOAD={BUILD / 'other_layout.so'}", "-x", "LARGER_CLASS=opal_convertor_t_class")
        self.goes_on(f"not built for this Open MPI v{SERIES}.*opal_convertor_t has", *larger, *JOB)
