//! The budget: credit for senders, and how sends are matched while their sender has none.

mod allowance;
mod asking;
mod backlog;
mod credit;
mod ledger;
mod offers;
mod pacer;

pub use self::allowance::Allowance;
pub use self::asking::Question;
pub use self::backlog::Backlog;
pub use self::credit::Credit;
pub use self::ledger::charge;
pub use self::offers::{MOST_KEPT, Offer};
pub use self::pacer::{Holdup, PACE_STEP, Pacer};
