//! Whether the Open MPI on the path finds the components, and admits and loads them.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result};

use super::verdict::Verdict;

const INSTALL: &str = "run `make -C openmpi install` in shmfifo's source";

const REVEAL: &str = "remove the line that sets mca_base_component_path from PMIx's parameter files \
    (pmix-mca-params.conf and ~/.pmix/mca-params.conf)";

fn ompi_info(arguments: &str) -> Command {
    let mut command = Command::new("ompi_info");
    command.arg("--parsable").args(arguments.split(' '));
    command
}

/// What follows `key` on the first line that starts with it.
fn value(output: &Output, key: &str) -> Option<String> {
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().find_map(|line| line.strip_prefix(key)).map(|value| value.trim_matches('"').into())
}

pub fn check() -> Result<Verdict> {
    let about = match ompi_info("--version").output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Verdict::new("none on the path, which only MPI programs need", None));
        }
        about => about.context("cannot run ompi_info")?,
    };
    let about = String::from_utf8_lossy(&about.stdout);
    let version = about.lines().next().context("ompi_info gives no version")?;
    let faults = ["pml", "btl"].into_iter().map(fault).collect::<Result<Vec<_>>>()?;
    let faults = Vec::from_iter(faults.into_iter().flatten());
    Ok(match faults.is_empty() {
        true if is_hidden_from_ranks() => Verdict::new(
            format!("{version} loads the components, but its mpirun hides them from the ranks"),
            Some(REVEAL),
        ),
        true => Verdict::new(format!("{version} loads the PML and the BTL"), None),
        false => Verdict::new(format!("{version}: {}", faults.join("; ")), Some(INSTALL)),
    })
}

/// Open MPI 5's launcher passes PMIx's own component path on to the ranks. One that cannot start a
/// process here, as on a login node, tells us nothing.
fn is_hidden_from_ranks() -> bool {
    let launch = "--allow-run-as-root --timeout 10 -n 1 ompi_info --parsable --param pml shmfifo";
    Command::new("mpirun").args(launch.split(' ')).output().is_ok_and(|listed| {
        listed.status.success() && value(&listed, "mca:pml:shmfifo:param:").is_none()
    })
}

/// What keeps a framework's component from running. A component that is asked for says why it refuses.
fn fault(framework: &str) -> Result<Option<String>> {
    let listed = ompi_info(&format!("--param {framework} shmfifo"))
        .env(format!("OMPI_MCA_{framework}"), "shmfifo")
        .env("OMPI_MCA_mca_base_component_show_load_errors", "1")
        .output()?;
    if value(&listed, &format!("mca:{framework}:shmfifo:param:")).is_some() {
        return Ok(None);
    }
    let file = format!("mca_{framework}_shmfifo");
    let complaints = String::from_utf8_lossy(&listed.stderr);
    let refusal = complaints.lines().find_map(|line| line.strip_prefix("shmfifo: "));
    let failure = complaints.lines().find_map(|line| Some(&line[line.find(&file)?..]));
    if let Some(why) =
        refusal.map(String::from).or(failure.map(|why| format!("it cannot load {why}")))
    {
        return Ok(Some(why));
    }
    let settings = ompi_info("--param mca base --level 9").output()?;
    let path =
        value(&settings, "mca:mca:base:param:mca_base_component_path:value:").unwrap_or_default();
    let mut files = path.split(':').map(|dir| Path::new(dir).join(format!("{file}.so")));
    Ok(Some(match files.find(|file| file.exists()) {
        Some(file) => format!("it passes over {}", file.display()),
        None => format!("{file}.so is not installed in {}", path.replace(':', " or ")),
    }))
}
