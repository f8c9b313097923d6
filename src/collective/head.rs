//! The label of each step's bytes: which step it is, and the arguments on which the members must agree.

use super::call::Kind;
use super::cells::Label;
use super::numbers::{Number, Operator};
use crate::address::Key;
use crate::segment::layout::CELLS;
use crate::units::counted;

/// Added to a kind for its nonblocking form, which is numbered apart, as stock MPIs tag it apart.
pub(super) const NONBLOCKING: u8 = 16;

/// The bytes follow in a message of their own, which is neither copied nor cut up.
pub(super) const IS_DIRECT: u8 = 1;
/// The payload starts with a table of the members' blocks.
pub(super) const HAS_TABLE: u8 = 2;
/// The writer's result is incomplete, and in the bits above, the `Difference` that it has found, plus one.
const IS_CUT: u8 = 4;
const DIFFERENCE_SHIFT: u8 = 3;

/// What stands for a step in the tag of a direct message.
const DIRECT_STEP: u32 = 255;

#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    pub(super) group: u32,
    /// How many collectives of this form the group has begun before.
    pub(super) number: u32,
    pub(super) step: u32,
    /// The kind, and `NONBLOCKING`.
    pub(super) form: u8,
    pub(super) operator: u8,
    pub(super) root: u16,
    /// The length of the writer's input, or of one block of it.
    pub(super) len: u64,
    pub(super) signature: u16,
    /// How many blocking collectives of any kind the group has begun before, if this is one.
    pub(super) ordinal: u8,
    pub(super) flags: u8,
    /// The bytes of a block that each step takes.
    pub(super) stride: u32,
}

/// Bytes to publish, and what their head says of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Part {
    pub(super) step: u32,
    pub(super) flags: u8,
    pub(super) stride: usize,
    pub(super) len: usize,
}

impl Head {
    /// The head of one of its collective's parts.
    #[inline(always)]
    pub(super) fn with(&self, part: &Part) -> Self {
        Self {
            step: part.step,
            flags: self.flags | part.flags,
            stride: part.stride as u32,
            ..*self
        }
    }

    /// It is put together in registers, since a copy of fields that have just been stored would wait for them.
    #[inline(always)]
    pub(super) fn label(&self) -> Label {
        let word = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let half = |first: u8, second: u8, rest: u16| {
            u32::from(first) | u32::from(second) << 8 | u32::from(rest) << 16
        };
        [
            word(self.group, self.number),
            word(self.step, half(self.form, self.operator, self.root)),
            self.len,
            word(self.stride, half(self.ordinal, self.flags, self.signature)),
        ]
    }

    #[inline(always)]
    pub(super) fn from_label([first, second, len, last]: Label) -> Self {
        let half = |word: u64| ((word >> 32) as u8, (word >> 40) as u8, (word >> 48) as u16);
        let ((form, operator, root), (ordinal, flags, signature)) = (half(second), half(last));
        let (group, number, step, stride) =
            (first as u32, (first >> 32) as u32, second as u32, last as u32);
        Self { group, number, step, form, operator, root, len, signature, ordinal, flags, stride }
    }

    /// Whether two are of the same step of the same collective.
    #[inline(always)]
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.group, self.number, self.step, self.form)
            == (other.group, other.number, other.step, other.form)
    }

    /// The cell for this step. A collective has four, and the next of its form has the four after those.
    #[inline(always)]
    pub(super) fn cell(&self) -> usize {
        let first = self.group.wrapping_mul(27).wrapping_add(self.number) as usize;
        first.wrapping_add(7 * usize::from(self.form) + self.step as usize % 4 * (CELLS / 4))
            % CELLS
    }

    /// The key of a message to or from `rank` that stands for this step's cell.
    pub(crate) fn key(&self, rank: usize) -> Key {
        self.key_of(self.step % DIRECT_STEP, rank)
    }

    /// The key of this collective's direct message.
    pub(super) fn direct_key(&self, rank: usize) -> Key {
        self.key_of(DIRECT_STEP, rank)
    }

    /// It is in the group's second context, with the top bit of the tag clear.
    fn key_of(&self, step: u32, rank: usize) -> Key {
        let tag = u32::from(self.form % 32) << 26 | (self.number % (1 << 18)) << 8 | step;
        Key::new(self.group.wrapping_mul(2) + 1, tag, rank as u32)
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    fn kind(&self) -> Option<Kind> {
        Kind::ALL.get(usize::from(self.form % NONBLOCKING)).copied()
    }

    pub(super) fn has_root(&self) -> bool {
        self.kind().is_some_and(Kind::has_root)
    }

    /// The arguments in words, such as "8 bytes of float64, sum".
    pub(crate) fn arguments(&self) -> String {
        let Some(kind) = self.kind().filter(|&kind| kind != Kind::Barrier) else {
            return String::new();
        };
        let mut words = counted(self.len, "byte");
        if self.signature != 0 {
            let number = Number::ALL.iter().position(|number| number.signature() == self.signature);
            words +=
                &format!(" of {}", number.map_or("other types", |number| Number::NAMES[number]));
        }
        if kind.reduces() {
            let name = Operator::NAMES.get(usize::from(self.operator));
            words += &format!(", {}", name.unwrap_or(&"another operation"));
        }
        if kind.has_root() {
            words += &format!(", root {}", self.root);
        }
        words
    }

    /// How another member's head for the same step differs from this, apart from its length.
    #[inline(always)]
    pub(super) fn difference(&self, theirs: &Self, signature: u16) -> Option<Difference> {
        match () {
            _ if self.root != theirs.root => Some(Difference::Root),
            _ if self.operator != theirs.operator => Some(Difference::Operation),
            _ if signature != theirs.signature && signature != 0 && theirs.signature != 0 => {
                Some(Difference::Type)
            }
            _ if self.ordinal != theirs.ordinal => Some(Difference::Order),
            _ => None,
        }
    }

    /// Passes a dispute on to the readers, who may not see its cause themselves.
    pub(super) fn pass_on(&mut self, dispute: &Dispute) {
        self.flags = (dispute.difference as u8 + 1) << DIFFERENCE_SHIFT
            | (IS_CUT * u8::from(dispute.is_cut));
    }

    /// The difference that the writer has passed on, and whether that has left its bytes incomplete.
    #[inline(always)]
    pub(super) fn passed_on(&self) -> Option<(Difference, bool)> {
        let difference = Difference::numbered((self.flags >> DIFFERENCE_SHIFT).checked_sub(1)?);
        Some((difference, self.flags & IS_CUT != 0))
    }
}

/// What two members disagree on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Difference {
    Order,
    Root,
    Length,
    Operation,
    Type,
}

impl Difference {
    pub(crate) fn numbered(number: u8) -> Self {
        let all = [Self::Order, Self::Root, Self::Length, Self::Operation, Self::Type];
        all[usize::from(number) % all.len()]
    }

    pub(crate) fn name(self) -> &'static str {
        ["order", "root", "length", "operation", "type"][self as usize]
    }
}

/// The first disagreement that a member has found in a collective.
#[derive(Clone, Copy)]
pub struct Dispute {
    pub(crate) difference: Difference,
    /// The other rank, and its head with the length that it had for this one, if those are known.
    pub(crate) rank: usize,
    pub(crate) theirs: Option<Head>,
    /// The length and the signature that this member expected.
    pub(super) expected: (usize, u16),
    /// Whether some bytes found no room, or could not be combined.
    pub(crate) is_cut: bool,
}

impl Dispute {
    /// This member's side of it, given its own head.
    pub(crate) fn ours(&self, own: &Head) -> Head {
        Head { len: self.expected.0 as u64, signature: self.expected.1, ..*own }
    }
}
