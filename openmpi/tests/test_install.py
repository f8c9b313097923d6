"""Installing, choosing and configuring the components."""

import os
import re
import shutil
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import (
    BUILD,
    LAUNCHER,
    MPIRUN,
    OMPI_INFO,
    SERIES,
    copy_of_home,
    environment,
    execute,
    launch,
    make,
    over_both,
    run,
    scratch,
)

JOB = (BUILD / "pressure", "funnel", 1000)
LIBRARY = f"libshmfifo-openmpi-{SERIES}{os.environ['ROOT'].replace('/', '-')}.so"
FILES = [LIBRARY, "mca_btl_shmfifo.so", "mca_coll_shmfifo.so", "mca_pml_shmfifo.so"]
ANOTHER = f"libshmfifo-openmpi-{SERIES}-another.so"
REFUSAL = "was not built for this Open MPI v3.1.6"
OTHER_SERIES = ("-x", f"LD_PRELOAD={BUILD / 'other_series.so'}")


def own_directory():
    return execute([OMPI_INFO, "--parsable", "--path", "pkglibdir"]).out.strip().split(":")[2]


class Installation(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        environment()

    def test_uninstall_removes_what_install_made(self):
        prefix = scratch()
        self.assertEqual(make("install", f"PREFIX={prefix}").returncode, 0)
        names = sorted(path.name for path in (prefix / "components").iterdir())
        self.assertEqual(names, FILES)
        self.assertEqual(make("uninstall", f"PREFIX={prefix}").returncode, 0)
        self.assertEqual(list((prefix / "components").iterdir()), [])

    def test_uninstall_leaves_what_another_open_mpi_needs(self):
        prefix = scratch()
        make("install", f"PREFIX={prefix}")
        (prefix / "components" / ANOTHER).touch()
        self.assertEqual(make("uninstall", f"PREFIX={prefix}").returncode, 0)
        names = sorted(path.name for path in (prefix / "components").iterdir())
        self.assertEqual(names, [ANOTHER, *FILES[1:]])

    def test_an_open_mpi_that_is_gone_can_be_uninstalled(self):
        prefix = scratch()
        (prefix / "components").mkdir()
        for name in ("libshmfifo-openmpi-4.1-opt-gone.so", *FILES[1:]):
            (prefix / "components" / name).touch()
        self.assertEqual(make("uninstall", f"PREFIX={prefix}", "OMPI=/opt/gone/").returncode, 0)
        self.assertEqual(list((prefix / "components").iterdir()), [])

    def test_a_packager_can_do_without_the_job_and_is_told_so(self):
        result = make("install", f"PREFIX={scratch()}", "--what-if=install/trial", "LAUNCHER=none")
        self.assertIn("No job has tried it", result.stdout)

    def test_a_site_installs_into_open_mpis_own_directory_under_destdir(self):
        root = scratch()
        self.assertEqual(make("install-site", f"DESTDIR={root}").returncode, 0)
        staged = Path(f"{root}{own_directory()}")
        self.assertEqual(sorted(path for path in root.rglob("*") if path.is_file()), [staged / name for name in FILES])
        self.assertEqual(make("uninstall-site", f"DESTDIR={root}").returncode, 0)
        self.assertEqual(list(staged.iterdir()), [])

    def test_an_open_mpi_takes_its_own_library_or_else_any_of_its_series_that_fits(self):
        home = copy_of_home()
        components, env = home / ".openmpi/components", {"HOME": str(home)}
        (components / ANOTHER).write_text("cut short")
        run("pml", 2, *JOB, env=env)
        (components / LIBRARY).rename(components / ANOTHER.replace("another", "moved"))
        run("pml", 2, *JOB, env=env)
        shutil.copy(components / ANOTHER, components / LIBRARY)
        self.assertIn("file too short", launch("pml", 2, *JOB, env=env).err)

    def test_ompi_info_gives_the_commands_version(self):
        version = execute([BUILD / "shmfifo", "--version"]).out.split()[1]
        found = re.findall(r"shmfifo .*Component v(.*)\)", execute([OMPI_INFO]).out)
        self.assertEqual(found, [version] * (2 if SERIES == "6.0" else 3))

    @over_both
    def test_another_prefix_works_once_open_mpi_is_told(self, component):
        prefix, env = scratch(), {"HOME": str(scratch())}
        self.assertEqual(make("install", f"PREFIX={prefix}").returncode, 0)
        self.assertNotEqual(launch(component, 2, *JOB, env=env).code, 0)
        env["OMPI_MCA_opal_mca_base_component_path"] = f"{prefix}/components:{own_directory()}"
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
        listing = execute([OMPI_INFO, "--param", component, "shmfifo"]).out
        names = ["dir", "pool_size", "eager_limit", "report"] + ["budget"] * (component == "pml")
        for name in names:
            self.assertIn(f'parameter "{component}_shmfifo_{name}"', listing)
        self.assertIn(f'_eager_limit" (current value: "{32 if component == "btl" else 64}k"', listing)
        self.assertNotIn('current value: ""', listing)

    def test_a_default_that_is_listed_leaves_the_variable_in_force(self):
        self.assertIn("on a budget of 4096,", run("pml", 2, *JOB, env={"SHMFIFO_BUDGET": "4k"}).err)

    @over_both
    def test_a_misspelt_parameter_gets_one_warning_wherever_it_is_given(self, component):
        prefix, home = f"{component}_shmfifo_", copy_of_home()
        (home / ".openmpi/mca-params.conf").write_text(f"{prefix}kep = on\n{prefix}dir = /dev/shm\n")
        env = {f"OMPI_MCA_{prefix}pool_szie": "1M", "HOME": str(home)}
        result = run(component, 2, *JOB, env=env, mca={f"{prefix}eager": "1k"})
        found = re.findall(rf"{prefix}(\w+) is not a parameter .* mean {prefix}(\w+)", result.err)
        wanted = [("eager", "eager_limit"), ("kep", "keep"), ("pool_szie", "pool_size")]
        self.assertEqual(sorted(found), wanted, result)

    def test_doctor_says_whether_the_components_are_there_and_load(self):
        def verdict(**env):
            return " ".join(execute([BUILD / "shmfifo", "doctor"], env=env).out.split())

        self.assertRegex(verdict(), rf"ok Open MPI Open MPI v{SERIES}\.\w+ loads")
        home = scratch()
        self.assertRegex(verdict(HOME=str(home)), "pml_shmfifo.so is not installed .* Cure: run `make")
        (home / ".openmpi/components").mkdir(parents=True)
        (home / ".openmpi/components/mca_pml_shmfifo.so").write_text("cut short")
        self.assertRegex(verdict(HOME=str(home)), "cannot load .*pml_shmfifo.so: file too short")
        other = verdict(LD_PRELOAD=str(BUILD / "other_series.so"))
        self.assertIn(REFUSAL, other)

    @over_both
    def test_a_bad_setting_ends_the_job_and_is_named(self, component):
        name = f"{component}_shmfifo_pool_size"
        result = launch(component, 2, *JOB, mca={name: "lots"})
        self.assertNotEqual(result.code, 0)
        self.assertRegex(result.err, f"{name}: .* cannot be `lots`")

    def test_the_btls_eager_limit_is_read_like_any_size_and_a_cut_is_announced(self):
        for bad in ("lots", "-1"):
            result = launch("btl", 2, *JOB, env={"OMPI_MCA_btl_shmfifo_eager_limit": bad})
            self.assertNotEqual(result.code, 0)
            self.assertRegex(result.err, f"btl_shmfifo_eager_limit: .* cannot be `{bad}`")
        for limit, is_cut in (("4096", False), ("32KiB", False), ("33k", True), ("1.5 M", True)):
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
            mca = {f"{component}_shmfifo_dir": directory, f"{LAUNCHER}_tmpdir_base": scratch()}
            return run(component, 3, BUILD / "pressure", "laggard", 5000, mca=mca)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(job, range(3)))
        self.assertEqual(list(directory.iterdir()), [])

    @over_both
    def test_another_series_is_refused_when_it_asks(self, component):
        result = launch(component, 2, *OTHER_SERIES, *JOB)
        self.assertNotEqual(result.code, 0)
        self.assertIn(REFUSAL, result.err)

    def test_another_series_is_refused_only_once_every_rank_has_started(self):
        # Longer than mpirun takes to end a job.
        late = ("sh", "-c", 'sleep $((OMPI_COMM_WORLD_RANK * 4)); exec "$@"', "sh")
        result = launch("pml", 2, *OTHER_SERIES, *late, *JOB)
        self.assertEqual(result.err.count(REFUSAL), 2, result)

    def test_another_series_hears_nothing_unless_it_asks(self):
        self.assertNotIn("shmfifo", run("default", 2, *OTHER_SERIES, *JOB).err)


class Refusals(unittest.TestCase):
    def refused(self, reason, *arguments):
        prefix = scratch()
        result = make("install", f"PREFIX={prefix}", *arguments)
        self.assertNotEqual(result.returncode, 0)
        self.assertRegex(result.stderr, reason)
        self.assertEqual(list(prefix.iterdir()), [])

    def open_mpi(self, version, *facts):
        """The prefix of an Open MPI that has only an ompi_info and an mpicc."""
        prefix = scratch()
        (prefix / "bin").mkdir()
        lines = [f"Open MPI v{version}", f"ompi:version:full:{version}", f"path:prefix:{prefix}", *facts]
        for name, text in (("ompi_info", "\n".join(lines)), ("mpicc", "")):
            (prefix / "bin" / name).write_text(f"#!/bin/sh\ncat <<'END'\n{text}\nEND\n")
            (prefix / "bin" / name).chmod(0o755)
        return f"OMPI={prefix}", f"BUILD={scratch()}"

    def source(self, version, configure=None):
        source = scratch()
        (source / "opal").mkdir()
        (source / "VERSION").write_text("major={}\nminor={}\nrelease={}\n".format(*version.split(".")))
        if configure:
            (source / "configure").write_text(f"#!/bin/sh\n{configure}\n")
            (source / "configure").chmod(0o755)
        return f"OMPI_SOURCE={source}"

    def test_an_open_mpi_that_cannot_be_served(self):
        self.refused("finds no ompi_info .* give OMPI the prefix", f"OMPI={scratch()}")
        self.refused("needs Open MPI 4.1 or 5.0, .* has 3.1.6", *self.open_mpi("3.1.6"))
        self.refused("--disable-dlopen", *self.open_mpi("4.1.6", "option:dlopen:no"))
        self.refused("lacks its internal headers: add OMPI_SOURCE=openmpi-4.1.6", *self.open_mpi("4.1.6"), "OMPI_SOURCE=")

    def test_a_source_that_is_not_its_own(self):
        open_mpi = self.open_mpi("5.0.3")
        self.refused("cannot unpack .* tarball of Open MPI 5.0.3", *open_mpi, f"OMPI_SOURCE={scratch()}/missing.tar.gz")
        self.refused("is not Open MPI's source", *open_mpi, f"OMPI_SOURCE={scratch()}")
        self.refused("source of Open MPI 5.0.7, but .* has 5.0.3", *open_mpi, self.source("5.0.7", "true"))
        self.refused("has no configure: run its autogen.pl", *open_mpi, self.source("5.0.3"))

    def test_configure_gets_the_options_that_matter_and_its_failure_is_explained(self):
        reported = "config:cli:\" 'LDFLAGS=-Wl,-rpath,/a:/b' 'CC=icc' '--enable-debug' '--with-ucx=/gone' '--with-pmix=/gone'"
        reported += " 'CPPFLAGS=-I/a -I/b' '--enable-mpi-fortran=all'\""
        source = self.source("4.1.1", 'printf "[%s]" "$@"; exit 1')
        wanted = r"checking]\[LDFLAGS=-Wl,-rpath,/a:/b]\[--enable-debug]\[--with-pmix=/gone]\[CPPFLAGS=-I/a -I/b]\[--with-pmix=internal]"
        wanted += r".*\[--more]shmfifo: configure failed.*OMPI_CONFIGURE"
        self.refused(wanted, *self.open_mpi("4.1.1", reported), source, "OMPI_CONFIGURE=--more")

    def test_a_job_that_does_not_run(self):
        environment()
        mpirun = f"{MPIRUN} --allow-run-as-root --oversubscribe"
        launchers = {
            "the headers are not those of the installed library": f"{mpirun} -x LD_PRELOAD={BUILD}/other_layout.so"
            " -x LARGER_CLASS=opal_convertor_t_class",
            "cannot run a job here, even without shmfifo": "false",
            "runs without shmfifo, but not over it": f"{mpirun} -x SHMFIFO_BUDGET=lots",
        }
        for reason, launcher in launchers.items():
            # As if the script had changed, so that the job runs again.
            self.refused(reason, "--what-if=install/trial", f"LAUNCHER={launcher} --mca odls_base_sigkill_timeout 0")
