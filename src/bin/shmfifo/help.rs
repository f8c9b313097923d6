//! The examples that end each command's `--help`.

pub const SHMFIFO: &str = "\
Examples:
  shmfifo run -n 4 ./program  # start a job
  shmfifo inspect             # see why it hangs or swells
  shmfifo help inspect        # more examples, for any command

Settings come from variables, such as SHMFIFO_DIR, SHMFIFO_BUDGET and SHMFIFO_EAGER_LIMIT.
The crate's docs/settings.md lists them all.";

pub const BENCH: &str = "\
Examples:
  shmfifo bench                          # both layers, and a socket
  shmfifo bench --layer message --touch  # with every byte written and read
  shmfifo bench --layer fragment -n 64   # what 62 idle ranks cost";

pub const COMPARE: &str = "\
Examples:
  shmfifo compare                        # messages, collectives, a flood and a hang, in 2 minutes
  shmfifo compare --launcher srun -n 64  # inside an allocation of one node
  shmfifo compare mpirun -n 8 ./program  # your own job, five times each way
  shmfifo compare --json > gain.json     # for a script";

pub const RUN: &str = "\
Examples:
  shmfifo run -n 4 ./program --its-flag          # flags after the program are its own
  shmfifo run -n 2 --bind ./program              # a CPU for each rank
  SHMFIFO_BUDGET=64M shmfifo run -n 4 ./program  # keep more unexpected messages";

pub const STRESS: &str = "\
Examples:
  shmfifo stress incast 10000 16k -n 4    # three ranks flood a fourth
  shmfifo stress laggard 10000 --lag 30s  # a stalled job, to try `inspect` on
  shmfifo stress headon 1 1M              # fails with a deadlock report
  shmfifo stress chaos 3 -n 4 --seed 7    # three rounds of faults";

pub const INSPECT: &str = "\
Examples:
  shmfifo inspect                       # all your jobs
  shmfifo inspect 4242 --all            # the job of this rank or launcher, in full
  shmfifo inspect --json > before.json  # save a snapshot
  shmfifo inspect --svg > job.svg       # draw who waits for whom";

pub const TOP: &str = "\
Examples:
  shmfifo top                        # your one job: m changes the map, q quits
  shmfifo top 4242 --interval 200ms  # the job of this rank or launcher";

pub const DIFF: &str = "\
Examples:
  shmfifo diff before.json 4242           # what has grown since `inspect --json`
  shmfifo diff before.json --between 0 1  # two ranks side by side";

pub const PLAN: &str = "\
Examples:
  shmfifo plan -n 64                     # with the current settings
  SHMFIFO_BUDGET=64M shmfifo plan -n 64  # with another budget
  shmfifo plan -n 256 --fit 256M         # settings to give to `env`";

pub const DOCTOR: &str = "\
Examples:
  shmfifo doctor                   # it changes nothing
  SHMFIFO_DIR=/tmp shmfifo doctor  # would another directory do?";

pub const CLEAN: &str = "\
Examples:
  shmfifo clean                          # after a job was killed as it started
  SHMFIFO_DIR=/tmp shmfifo clean --kept  # after a post-mortem in another directory";

pub const COMPLETIONS: &str = "\
Examples:
  shmfifo completions bash > ~/.local/share/bash-completion/completions/shmfifo
  shmfifo completions zsh > ~/.zfunc/_shmfifo  # a directory in your fpath
  shmfifo completions fish > ~/.config/fish/completions/shmfifo.fish";

pub const MANUAL: &str = "\
Examples:
  shmfifo manual ~/.local/share/man/man1
  shmfifo manual stage/usr/share/man/man1  # for a package";

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;
    use clap::{CommandFactory, Parser};
    use shmfifo::Config;

    use crate::Cli;

    #[test]
    fn every_command_has_examples_of_itself_whose_flags_and_settings_are_accepted() {
        let cli = Cli::command();
        for command in cli.get_subcommands().chain([&cli]) {
            let name = command.get_name();
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples = Vec::from_iter(help.lines().filter(|line| line.starts_with("  ")));
            assert!(!examples.is_empty(), "{name} has no examples");
            for example in examples {
                let words = example.split_whitespace().take_while(|w| !matches!(*w, "#" | ">"));
                let (settings, words): (Vec<_>, Vec<_>) = words.partition(|w| w.contains('='));
                for (variable, value) in settings.iter().filter_map(|word| word.split_once('=')) {
                    let setting = variable.strip_prefix("SHMFIFO_").unwrap();
                    assert!(Config::new().set(setting, value).is_ok(), "{example}");
                }
                assert!(words[..2].contains(&name), "{example} is not of {name}");
                if let Err(error) = Cli::try_parse_from(words) {
                    assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{example}: {error}");
                }
            }
        }
    }
}
