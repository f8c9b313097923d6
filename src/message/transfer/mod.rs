//! Moving a matched message from its sender's buffer to its receiver's.
//!
//! The receiver chooses the method and *pulls*, and the sender *pushes* what was pulled. If the sender
//! is away, the receiver *reads* the bytes itself, with the kernel copy, and if the receiver is, the
//! sender *writes* them. So that no byte is copied twice, each side first takes its bytes by advancing a
//! counter that the two share. What the kernel refuses to copy comes through fragments. An eager message
//! that matches before it has all come is finished here too.

mod attention;
mod copy_counter;
mod invitation;
mod kernel;
mod methods;
mod pulling;
mod pushing;
mod table;
mod tickets;

pub use self::attention::Attention;
pub use self::copy_counter::CopyCounter;
pub use self::invitation::{Invitation, Invitations};
pub use self::kernel::Cookie;
pub use self::methods::LEAST_TIMED;
pub use self::table::{Route, Transfers};
pub use self::tickets::Tickets;
