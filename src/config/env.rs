//! Settings by name, and the `SHMFIFO_*` variables that carry them.

use std::sync::Once;

use super::{Bounds, BudgetPolicy, Config, WaitPolicy, parse};
use crate::error::{Error, Result, warn};

const PREFIX: &str = "SHMFIFO_";
/// Not settings: a launcher sets these for each rank.
pub(crate) const RANK_VARIABLE: &str = "SHMFIFO_RANK";
pub(crate) const DESCRIPTOR_VARIABLE: &str = "SHMFIFO_FD";

type Setter = fn(Config, &'static str, &str) -> Result<Config>;

const SETTINGS: &[(&str, Setter)] = &[
    ("SHMFIFO_DIR", |c, _, text| Ok(c.dir(text))),
    ("SHMFIFO_FREE_LIST_LIMIT", |c, _, text| {
        Ok(c.free_list_limit(parse::bounded(&Bounds::FREE_LIST_LIMIT, text)?))
    }),
    ("SHMFIFO_FRAGMENT_SIZE", |c, _, text| {
        Ok(c.fragment_size(parse::bounded(&Bounds::FRAGMENT_SIZE, text)?))
    }),
    ("SHMFIFO_POOL_SIZE", |c, _, text| Ok(c.pool_size(parse::bounded(&Bounds::POOL_SIZE, text)?))),
    ("SHMFIFO_KEEP", |c, name, text| Ok(c.keep(parse::switch(name, text)?))),
    ("SHMFIFO_PENDING_LIMIT", |c, _, text| {
        Ok(c.pending_limit(parse::bounded(&Bounds::PENDING_LIMIT, text)?))
    }),
    ("SHMFIFO_WAIT", |c, name, text| {
        let choices = [
            ("adaptive", WaitPolicy::Adaptive),
            ("spin", WaitPolicy::Spin),
            ("sleep", WaitPolicy::Sleep),
        ];
        Ok(c.wait(parse::choice(name, text, &choices)?))
    }),
    ("SHMFIFO_ATTACH_TIMEOUT", |c, name, text| Ok(c.attach_timeout(parse::duration(name, text)?))),
    ("SHMFIFO_EAGER_LIMIT", |c, _, text| {
        Ok(c.eager_limit(parse::bounded(&Bounds::EAGER_LIMIT, text)?))
    }),
    ("SHMFIFO_BUDGET", |c, _, text| Ok(c.budget(parse::bounded(&Bounds::BUDGET, text)?))),
    ("SHMFIFO_BUDGET_POLICY", |c, name, text| {
        use BudgetPolicy::{Error, Grow, GrowOnStall};
        let choices = [("grow", Grow), ("grow-on-stall", GrowOnStall), ("error", Error)];
        Ok(c.budget_policy(parse::choice(name, text, &choices)?))
    }),
    ("SHMFIFO_LOAN_CEILING", |c, _, text| {
        Ok(c.loan_ceiling(parse::bounded(&Bounds::LOAN_CEILING, text)?))
    }),
    ("SHMFIFO_STALL_TIMEOUT", |c, name, text| Ok(c.stall_timeout(parse::duration(name, text)?))),
    ("SHMFIFO_KERNEL_COPY", |c, name, text| Ok(c.kernel_copy(parse::switch(name, text)?))),
];

impl Config {
    /// The defaults, changed by any `SHMFIFO_*` variables. An empty variable counts as unset.
    ///
    /// A variable that names no setting gets one warning on standard error, with the nearest name.
    pub fn from_env() -> Result<Self> {
        static WARNED: Once = Once::new();
        WARNED.call_once(warn_of_unknown_variables);
        SETTINGS.iter().try_fold(Self::new(), |config, &(name, set)| {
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
        let variable = format!("{PREFIX}{}", name.to_ascii_uppercase());
        let &(known, set) = nearest(&variable);
        if known != variable {
            let known = known[PREFIX.len()..].to_ascii_lowercase();
            let allowed = format!("the name of a setting, and the nearest is {known}");
            return Err(Error::setting("a setting's name", name, allowed));
        }
        set(self, known, value.trim())
    }
}

fn nearest(variable: &str) -> &'static (&'static str, Setter) {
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
        if upper.starts_with(PREFIX) && ![RANK_VARIABLE, DESCRIPTOR_VARIABLE].contains(&&*name) {
            let known = nearest(&upper).0;
            if known != name {
                warn(format_args!("{name} is not a setting and is ignored: did you mean {known}?"));
            }
        }
    }
}
