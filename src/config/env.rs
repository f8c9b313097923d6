//! Settings by name, and the `SHMFIFO_*` variables that carry them.

use std::sync::Once;

use super::settings::{Config, SETTINGS, Setting};
use crate::error::{Error, Result, warn};

const PREFIX: &str = "SHMFIFO_";
/// Not settings: a launcher sets these for each rank.
pub(crate) const RANK_VARIABLE: &str = "SHMFIFO_RANK";
pub(crate) const DESCRIPTOR_VARIABLE: &str = "SHMFIFO_FD";
pub(crate) const CALL_VARIABLE: &str = "SHMFIFO_LAUNCH";

impl Config {
    /// The defaults, changed by any `SHMFIFO_*` variables. An empty variable counts as unset.
    ///
    /// A variable that names no setting gets one warning on standard error, with the nearest name.
    pub fn from_env() -> Result<Self> {
        static WARNED: Once = Once::new();
        WARNED.call_once(warn_of_unknown_variables);
        SETTINGS.iter().try_fold(Self::new(), |config, setting| {
            let value = std::env::var_os(setting.variable).unwrap_or_default();
            match value.to_str().map(str::trim) {
                Some("") => Ok(config),
                Some(text) => (setting.set)(config, text),
                None => Err(Error::setting(setting.variable, value.display(), "UTF-8 text")),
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
        (find(name)?.set)(self, value.trim())
    }

    /// The value of the setting called `name`, as text that [`set`](Self::set) reads.
    ///
    /// ```
    /// assert_eq!(shmfifo::Config::new().get("budget")?, "8M");
    /// # Ok::<(), shmfifo::Error>(())
    /// ```
    pub fn get(&self, name: &str) -> Result<String> {
        Ok((find(name)?.show)(self))
    }
}

fn find(name: &str) -> Result<&'static Setting> {
    let variable = format!("{PREFIX}{}", name.to_ascii_uppercase());
    let setting = nearest(&variable);
    if setting.variable == variable {
        return Ok(setting);
    }
    let known = setting.variable[PREFIX.len()..].to_ascii_lowercase();
    let allowed = format!("the name of a setting, and the nearest is {known}");
    Err(Error::setting("a setting's name", name, allowed))
}

fn nearest(variable: &str) -> &'static Setting {
    // Shared letter pairs forgive a missing word, as in SHMFIFO_LIMIT, better than edit distance.
    let likeness = |setting: &Setting| {
        let (a, b) = (&setting.variable[PREFIX.len()..], &variable[PREFIX.len()..]);
        strsim::sorensen_dice(a, b) + strsim::normalized_damerau_levenshtein(a, b)
    };
    let best = SETTINGS.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.expect("there are settings")
}

fn warn_of_unknown_variables() {
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let upper = name.to_ascii_uppercase();
        if upper.starts_with(PREFIX)
            && ![RANK_VARIABLE, DESCRIPTOR_VARIABLE, CALL_VARIABLE].contains(&&*name)
        {
            let known = nearest(&upper).variable;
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
    use crate::config::BudgetPolicy;

    #[test]
    fn every_setting_reads_back_as_it_is_shown() {
        let odd = (Config::new().dir("/x").free_list_limit(7).pool_size(3 << 20).keep(true))
            .budget(1025)
            .budget_policy(BudgetPolicy::Error)
            .stall_timeout(Duration::from_millis(1500))
            .other_transports(true)
            .leak_warning(false);
        for (from, onto) in [(&odd, Config::new()), (&Config::new(), odd.clone())] {
            let mut names = SETTINGS.iter().map(|setting| &setting.variable[PREFIX.len()..]);
            let copy = names.try_fold(onto, |copy, name| copy.set(name, &from.get(name)?));
            assert_eq!(&copy.unwrap(), from);
        }
    }
}
