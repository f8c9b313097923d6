"""Installing, choosing and configuring the components."""

import unittest
from concurrent.futures import ThreadPoolExecutor

from harness import BUILD, environment, execute, launch, make, over_both, run, scratch

JOB = (BUILD / "pressure", "funnel", 1000)
OTHER_SERIES = ("-x", f"LD_PRELOAD={BUILD / 'other_series.so'}")


class Installation(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        environment()

    def test_uninstall_removes_what_install_made(self):
        prefix = scratch()
        self.assertEqual(make("install", f"PREFIX={prefix}").returncode, 0)
        names = sorted(path.name for path in (prefix / "components").iterdir())
        self.assertEqual(names, ["mca_btl_shmfifo.so", "mca_pml_shmfifo.so"])
        self.assertEqual(make("uninstall", f"PREFIX={prefix}").returncode, 0)
        self.assertEqual(list((prefix / "components").iterdir()), [])

    @over_both
    def test_another_prefix_works_once_open_mpi_is_told(self, component):
        prefix, env = scratch(), {"HOME": str(scratch())}
        self.assertEqual(make("install", f"PREFIX={prefix}").returncode, 0)
        self.assertNotEqual(launch(component, 2, *JOB, env=env).code, 0)
        own = execute(["ompi_info", "--parsable", "--path", "pkglibdir"]).out.strip().split(":")[2]
        env["OMPI_MCA_mca_base_component_path"] = f"{prefix}/components:{own}"
        run(component, 2, *JOB, env=env)

    def test_a_job_that_does_not_ask_is_not_changed(self):
        # Not even a bad setting is looked at.
        for mca in ({}, {"btl": "^tcp,openib,ofi,uct"}, {"btl": "^shmfifo,openib,ofi,uct"}):
            result = run("default", 2, *JOB, mca=mca, env={"SHMFIFO_POOL_SIZE": "lots"})
            self.assertNotIn("shmfifo", result.err)

    def test_the_btl_takes_local_peers_from_vader_and_tcp(self):
        run("btl", 3, *JOB, mca={"btl": "self,vader,tcp,shmfifo"})

    def test_the_btl_stands_aside_under_the_pml(self):
        mca = {"btl": "self,shmfifo,vader"}
        run("pml", 4, BUILD / "semantics", "single", "windows", mca=mca)

    @over_both
    def test_ompi_info_lists_the_parameters(self, component):
        listing = execute(["ompi_info", "--param", component, "shmfifo"]).out
        names = ["dir", "pool_size", "eager_limit", "report"] + ["budget"] * (component == "pml")
        for name in names:
            self.assertIn(f'parameter "{component}_shmfifo_{name}"', listing)

    @over_both
    def test_a_bad_setting_ends_the_job_and_is_named(self, component):
        name = f"{component}_shmfifo_pool_size"
        result = launch(component, 2, *JOB, mca={name: "lots"})
        self.assertNotEqual(result.code, 0)
        self.assertRegex(result.err, f"{name}: .* cannot be `lots`")

    def test_the_btls_eager_limit_is_read_strictly_and_a_cut_is_announced(self):
        for bad in ("lots", "64 KiB", "1.5M", "-1"):
            result = launch("btl", 2, *JOB, env={"OMPI_MCA_btl_shmfifo_eager_limit": bad})
            self.assertNotEqual(result.code, 0)
            self.assertIn(f"btl_shmfifo_eager_limit cannot be `{bad}`", result.err)
        for limit, is_cut in (("4096", False), ("32K", False), ("33k", True), ("1m", True)):
            result = run("btl", 2, *JOB, mca={"btl_shmfifo_eager_limit": limit})
            self.assertEqual("is cut to 32768" in result.err, is_cut, result)

    @over_both
    def test_the_file_goes_in_the_chosen_directory(self, component):
        missing = scratch() / "missing"
        result = launch(component, 2, *JOB, mca={f"{component}_shmfifo_dir": missing})
        self.assertNotEqual(result.code, 0)
        self.assertIn(str(missing), result.err)

    @over_both
    def test_jobs_at_once_do_not_collide_and_leave_no_file(self, component):
        directory = scratch()

        def job(_):
            # Open MPI's own session directories can collide.
            mca = {f"{component}_shmfifo_dir": directory, "orte_tmpdir_base": scratch()}
            return run(component, 3, BUILD / "pressure", "laggard", 5000, mca=mca)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(job, range(3)))
        self.assertEqual(list(directory.iterdir()), [])

    @over_both
    def test_another_series_is_refused_when_it_asks(self, component):
        result = launch(component, 2, *OTHER_SERIES, *JOB)
        self.assertNotEqual(result.code, 0)
        self.assertIn("works only with Open MPI 4.1, and this is Open MPI v5.0.7", result.err)

    def test_another_series_is_refused_only_once_every_rank_has_started(self):
        # Longer than mpirun takes to end a job.
        late = ("sh", "-c", 'sleep $((OMPI_COMM_WORLD_RANK * 4)); exec "$@"', "sh")
        result = launch("pml", 2, *OTHER_SERIES, *late, *JOB)
        self.assertEqual(result.err.count("works only with Open MPI 4.1"), 2, result)

    def test_another_series_hears_nothing_unless_it_asks(self):
        self.assertNotIn("shmfifo", run("default", 2, *OTHER_SERIES, *JOB).err)

    def test_another_series_is_refused_at_build_time(self):
        package = scratch() / "ompi.pc"
        package.write_text("Name: Open MPI\nDescription: another\nVersion: 5.0.7\n")
        result = make("install", f"OMPI={package}", f"PREFIX={scratch()}")
        self.assertNotEqual(result.returncode, 0)
        self.assertRegex(result.stderr, "needs Open MPI 4.1 .* finds 5.0.7")
