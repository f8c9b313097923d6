//! Groups of ranks: their members, their contexts, and retiring them.

mod retired;

use std::sync::{Arc, OnceLock};

pub(crate) use self::retired::{EndMarker, Retired};
use crate::address::{ANY, Address, Pattern};
use crate::collective::Roster;
use crate::error::{Error, Result};

/// In a table of members, a rank that is not one.
const NO_MEMBER: u16 = u16::MAX;

/// Some ranks of a job, numbered from zero as its *members*, with two contexts of their own.
///
/// The group with the id `n` has the contexts `2 * n`, for a program's messages, and `2 * n + 1`, for
/// a runtime's own, where collectives use the tags below 2³¹. Its ranks must agree on the id, and none may have two groups with one id. Once
/// they have all [retired](crate::message::Endpoint::retire) a group, they may agree on its id again.
///
/// ```
/// # use shmfifo::{Config, Segment, message::Endpoint};
/// # let config = Config::new();
/// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
/// let old = world.group(5, [0])?;
/// world.send(old.address(0, 7)?, b"never received")?;
/// world.retire(&old)?;
///
/// let new = world.group(5, [0])?;
/// world.send(new.address(0, 7)?, b"fresh")?;
/// let (status, bytes) = world.recv_vec(new.any())?;
/// assert_eq!((new.member(status.rank), &bytes[..]), (Some(0), &b"fresh"[..]));
/// # Ok::<(), shmfifo::Error>(())
/// ```
#[derive(Debug)]
pub struct Group {
    id: u32,
    /// Each rank's member, then `NO_MEMBER`, then each member's rank.
    tables: Box<[u16]>,
    job: usize,
    /// It is made by the first collective.
    roster: OnceLock<Arc<Roster>>,
}

impl Group {
    pub(crate) fn new(id: u32, list: impl Iterator<Item = usize>, ranks: usize) -> Result<Self> {
        let refuse = |why| Err(Error::Argument { why });
        if id >= ANY / 2 {
            return refuse(format!("a group's id cannot be {id}: it takes 0 to {}", ANY / 2 - 1));
        }
        let mut tables = vec![NO_MEMBER; ranks + 1];
        for (member, rank) in list.enumerate() {
            let own = tables[..ranks].get_mut(rank).ok_or(Error::NoSuchRank { rank, ranks })?;
            if std::mem::replace(own, member as u16) != NO_MEMBER {
                return refuse(format!("rank {rank} is in the group twice: list it once"));
            }
            tables.push(rank as u16);
        }
        Ok(Self { id, job: ranks, tables: tables.into(), roster: OnceLock::new() })
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// What `rank` of a job of so many keeps for the group's collectives.
    #[inline(always)]
    pub(crate) fn roster(&self, rank: usize, ranks: usize) -> Result<&Arc<Roster>> {
        let is_own = |roster: &&Arc<Roster>| roster.rank(roster.me) == rank && self.job == ranks;
        self.roster.get().filter(is_own).map_or_else(|| self.first_roster(rank, ranks), Ok)
    }

    #[cold]
    fn first_roster(&self, rank: usize, ranks: usize) -> Result<&Arc<Roster>> {
        let why = match self.member(rank).filter(|_| self.job == ranks) {
            Some(me) => {
                let new = || Arc::new(Roster::new(self.id, me, self.tables().1[1..].into()));
                match self.roster.get_or_init(new) {
                    roster if roster.me == me => return Ok(roster),
                    _ => "the group has been used by another endpoint: give each its own".into(),
                }
            }
            None => format!(
                "rank {rank} is not in the group: only its members can call its collectives"
            ),
        };
        Err(Error::Argument { why })
    }

    /// Each rank's member or else `u16::MAX`, and each member's rank after one `u16::MAX`. It is for the C
    /// library, and may change in any release.
    #[doc(hidden)]
    pub fn tables(&self) -> (&[u16], &[u16]) {
        self.tables.split_at(self.job)
    }

    /// The ranks of its members, in their order.
    pub fn ranks(&self) -> impl ExactSizeIterator<Item = usize> {
        self.tables().1[1..].iter().map(|&rank| rank.into())
    }

    /// The member that `rank` is, if it is one.
    pub fn member(&self, rank: usize) -> Option<usize> {
        let member = *self.tables().0.get(rank)?;
        (member != NO_MEMBER).then_some(usize::from(member))
    }

    /// A member and a tag, in the group's first context.
    pub fn address(&self, member: usize, tag: u32) -> Result<Address> {
        let rank = self.tables().1[1..].get(member);
        let rank = rank.ok_or(Error::NoSuchRank { rank: member, ranks: self.ranks().len() })?;
        Ok(Address::new((*rank).into(), tag).context(2 * self.id))
    }

    /// Any message in the group's first context.
    pub fn any(&self) -> Pattern {
        Pattern::ANY.context(2 * self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_and_ranks_translate_both_ways() {
        let group = Group::new(3, [4, 0, 2].into_iter(), 5).unwrap();
        assert_eq!(Vec::from_iter(group.ranks()), [4, 0, 2]);
        let members = [Some(1), None, Some(2), None, Some(0), None];
        assert_eq!(Vec::from_iter((0..6).map(|rank| group.member(rank))), members);
        assert_eq!(group.address(2, 9).unwrap(), Address::new(2, 9).context(6));
        assert_eq!((group.any(), group.id()), (Pattern::ANY.context(6), 3));
        assert!(matches!(group.address(3, 0), Err(Error::NoSuchRank { rank: 3, ranks: 3 })));
    }

    #[test]
    fn a_bad_id_or_list_is_refused() {
        let error = |id, list: &[usize]| Group::new(id, list.iter().copied(), 2).err();
        assert!(error(ANY / 2 - 1, &[1, 0]).is_none());
        assert!(error(ANY / 2, &[0]).unwrap().to_string().contains("0 to 2147483646"));
        assert!(error(0, &[1, 1]).unwrap().to_string().contains("rank 1 is in the group twice"));
        assert!(matches!(error(0, &[0, 2]), Some(Error::NoSuchRank { rank: 2, ranks: 2 })));
    }
}
