//! Settings: their defaults, their ranges and the builder.

mod env;
mod form;
mod memory;
mod settings;

pub(crate) use self::env::{CALL_VARIABLE, DESCRIPTOR_VARIABLE, RANK_VARIABLE};
pub use self::form::parse_size;
pub(crate) use self::memory::cgroup_memory;
pub use self::settings::{BudgetPolicy, Config, OnHang, WaitPolicy};
pub(crate) use self::settings::{FRAGMENT_SIZES, FREE_LIST_LIMITS, MOST_EAGER, RANKS};
