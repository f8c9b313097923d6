//! Settings by name, and the `SHMFIFO_*` variables that carry them.

use std::sync::Once;

use super::{Bounds, BudgetPolicy, Config, WaitPolicy, memory, parse, show};
use crate::error::{Error, Result, warn};

const PREFIX: &str = "SHMFIFO_";
/// Not settings: a launcher sets these for each rank.
pub(crate) const RANK_VARIABLE: &str = "SHMFIFO_RANK";
pub(crate) const DESCRIPTOR_VARIABLE: &str = "SHMFIFO_FD";
pub(crate) const CALL_VARIABLE: &str = "SHMFIFO_LAUNCH";

/// The value of a size that is left to the library.
const AUTOMATIC: &str = "auto";
const WAITS: [(&str, WaitPolicy); 3] =
    [("adaptive", WaitPolicy::Adaptive), ("spin", WaitPolicy::Spin), ("sleep", WaitPolicy::Sleep)];
const POLICIES: [(&str, BudgetPolicy); 3] = [
    ("grow", BudgetPolicy::Grow),
    ("grow-on-stall", BudgetPolicy::GrowOnStall),
    ("error", BudgetPolicy::Error),
];

/// A variable's name, and how its value is shown and read.
type Setting =
    (&'static str, fn(&Config) -> String, fn(Config, &'static str, &str) -> Result<Config>);

const SETTINGS: &[Setting] = &[
    ("SHMFIFO_DIR", |c| c.dir.display().to_string(), |c, _, text| Ok(c.dir(text))),
    (
        "SHMFIFO_FREE_LIST_LIMIT",
        |c| c.free_list_limit.map_or(AUTOMATIC.into(), show::size),
        |c, _, text| Ok(Config { free_list_limit: optional(&Bounds::FREE_LIST_LIMIT, text)?, ..c }),
    ),
    (
        "SHMFIFO_FRAGMENT_SIZE",
        |c| show::size(c.fragment_size),
        |c, _, text| Ok(c.fragment_size(parse::bounded(&Bounds::FRAGMENT_SIZE, text)?)),
    ),
    (
        "SHMFIFO_POOL_SIZE",
        |c| c.pool_size.map_or(AUTOMATIC.into(), show::size),
        |c, _, text| Ok(Config { pool_size: optional(&Bounds::POOL_SIZE, text)?, ..c }),
    ),
    (
        "SHMFIFO_KEEP",
        |c| show::switch(c.keep),
        |c, name, text| Ok(c.keep(parse::switch(name, text)?)),
    ),
    (
        "SHMFIFO_PENDING_LIMIT",
        |c| show::size(c.pending_limit),
        |c, _, text| Ok(c.pending_limit(parse::bounded(&Bounds::PENDING_LIMIT, text)?)),
    ),
    (
        "SHMFIFO_WAIT",
        |c| show::choice(c.wait, &WAITS),
        |c, name, text| Ok(c.wait(parse::choice(name, text, &WAITS)?)),
    ),
    (
        "SHMFIFO_ATTACH_TIMEOUT",
        |c| show::duration(c.attach_timeout),
        |c, name, text| Ok(c.attach_timeout(parse::duration(name, text)?)),
    ),
    (
        "SHMFIFO_EAGER_LIMIT",
        |c| show::size(c.eager_limit),
        |c, _, text| Ok(c.eager_limit(parse::bounded(&Bounds::EAGER_LIMIT, text)?)),
    ),
    (
        "SHMFIFO_BUDGET",
        |c| show::size(c.budget),
        |c, _, text| Ok(c.budget(parse::bounded(&Bounds::BUDGET, text)?)),
    ),
    (
        "SHMFIFO_BUDGET_POLICY",
        |c| show::choice(c.budget_policy, &POLICIES),
        |c, name, text| Ok(c.budget_policy(parse::choice(name, text, &POLICIES)?)),
    ),
    (
        "SHMFIFO_PACED_LIMIT",
        |c| show::size(c.paced_limit),
        |c, _, text| Ok(c.paced_limit(parse::bounded(&Bounds::PACED_LIMIT, text)?)),
    ),
    (
        "SHMFIFO_LOAN_CEILING",
        |c| show::size(c.loan_ceiling),
        |c, _, text| {
            let most = *Bounds::LOAN_CEILING.range.end();
            let all = || memory::job_memory().map_or(most, |bytes| bytes.min(most as u64) as usize);
            Ok(c.loan_ceiling(optional(&Bounds::LOAN_CEILING, text)?.unwrap_or_else(all)))
        },
    ),
    (
        "SHMFIFO_STALL_TIMEOUT",
        |c| show::duration(c.stall_timeout),
        |c, name, text| Ok(c.stall_timeout(parse::duration(name, text)?)),
    ),
    (
        "SHMFIFO_HANG_TIMEOUT",
        |c| show::duration(c.hang_timeout),
        |c, name, text| Ok(c.hang_timeout(parse::duration(name, text)?)),
    ),
    (
        "SHMFIFO_KERNEL_COPY",
        |c| show::switch(c.kernel_copy),
        |c, name, text| Ok(c.kernel_copy(parse::switch(name, text)?)),
    ),
    (
        "SHMFIFO_LEAK_WARNING",
        |c| show::switch(c.leak_warning),
        |c, name, text| Ok(c.leak_warning(parse::switch(name, text)?)),
    ),
    (
        "SHMFIFO_OTHER_TRANSPORTS",
        |c| show::switch(c.other_transports),
        |c, name, text| Ok(c.other_transports(parse::switch(name, text)?)),
    ),
];

fn optional(bounds: &Bounds, text: &str) -> Result<Option<usize>> {
    (!text.eq_ignore_ascii_case(AUTOMATIC)).then(|| parse::bounded(bounds, text)).transpose()
}

impl Config {
    /// The defaults, changed by any `SHMFIFO_*` variables. An empty variable counts as unset.
    ///
    /// A variable that names no setting gets one warning on standard error, with the nearest name.
    pub fn from_env() -> Result<Self> {
        static WARNED: Once = Once::new();
        WARNED.call_once(warn_of_unknown_variables);
        SETTINGS.iter().try_fold(Self::new(), |config, &(name, _, set)| {
            let value = std::env::var_os(name).unwrap_or_default();
            match value.to_str().map(str::trim) {
                Some("") => Ok(config),
                Some(text) => set(config, name, text),
                None => Err(Error::setting(name, value.display(), "UTF-8 text")),
            }
        })
    }

    /// Changes the setting called `name`, reading `value` as its variable would be read.
    ///
    /// ```
    /// # use shmfifo::Config;
    /// assert_eq!(Config::new().set("pool_size", "1 MiB")?, Config::new().pool_size(1 << 20));
    /// # Ok::<(), shmfifo::Error>(())
    /// ```
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        let &(known, _, set) = find(name)?;
        set(self, known, value.trim())
    }

    /// The value of the setting called `name`, as text that [`set`](Self::set) reads.
    ///
    /// ```
    /// assert_eq!(shmfifo::Config::new().get("budget")?, "8M");
    /// # Ok::<(), shmfifo::Error>(())
    /// ```
    pub fn get(&self, name: &str) -> Result<String> {
        Ok(find(name)?.1(self))
    }
}

fn find(name: &str) -> Result<&'static Setting> {
    let variable = format!("{PREFIX}{}", name.to_ascii_uppercase());
    let setting = nearest(&variable);
    if setting.0 == variable {
        return Ok(setting);
    }
    let known = setting.0[PREFIX.len()..].to_ascii_lowercase();
    let allowed = format!("the name of a setting, and the nearest is {known}");
    Err(Error::setting("a setting's name", name, allowed))
}

fn nearest(variable: &str) -> &'static Setting {
    // Shared letter pairs forgive a missing word, as in SHMFIFO_LIMIT, better than edit distance.
    let likeness = |name: &str| {
        let (a, b) = (&name[PREFIX.len()..], &variable[PREFIX.len()..]);
        strsim::sorensen_dice(a, b) + strsim::normalized_damerau_levenshtein(a, b)
    };
    let best = SETTINGS.iter().max_by(|a, b| likeness(a.0).total_cmp(&likeness(b.0)));
    best.expect("there are settings")
}

fn warn_of_unknown_variables() {
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let upper = name.to_ascii_uppercase();
        if upper.starts_with(PREFIX)
            && ![RANK_VARIABLE, DESCRIPTOR_VARIABLE, CALL_VARIABLE].contains(&&*name)
        {
            let known = nearest(&upper).0;
            if known != name {
                warn(format_args!("{name} is not a setting and is ignored: did you mean {known}?"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_setting_reads_back_as_it_is_shown() {
        let odd = (Config::new().dir("/x").free_list_limit(7).pool_size(3 << 20).keep(true))
            .budget(1025)
            .budget_policy(BudgetPolicy::Error)
            .stall_timeout(Duration::from_millis(1500))
            .other_transports(true)
            .leak_warning(false);
        for (from, onto) in [(&odd, Config::new()), (&Config::new(), odd.clone())] {
            let mut names = SETTINGS.iter().map(|setting| &setting.0[PREFIX.len()..]);
            let copy = names.try_fold(onto, |copy, name| copy.set(name, &from.get(name)?));
            assert_eq!(&copy.unwrap(), from);
        }
    }
}
