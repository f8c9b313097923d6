//! The clusters of a large group. If every member read every other, a step would read p² lines.
//!
//! Members that share a cache form clusters, and the first of each is its *leader*. The leaders on a NUMA
//! node form clusters in turn, and so on until few are left, which are the *top*.

/// A group of up to this many members has no clusters.
pub const MOST_FLAT: usize = 32;
/// The most members of a cluster, and of the top.
const MOST_CLUSTERED: usize = 16;

/// A member and all those under it, who follow it in the tree's order.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    pub member: usize,
    /// Its place in that order, and how many members it has.
    pub start: usize,
    pub len: usize,
}

/// The tree as one member needs it.
#[derive(Debug)]
pub struct Tree {
    pub own: Branch,
    /// The branches that it leads.
    pub children: Vec<Branch>,
    /// Its leader, unless it is in the top.
    pub leader: Option<usize>,
    pub top: Vec<Branch>,
    /// All members in the tree's order, and each member's place in that.
    pub order: Vec<u16>,
    pub places: Vec<u16>,
}

impl Tree {
    /// `place` gives each member's node in the high half, and its cache in the low one.
    pub fn new(me: usize, members: usize, place: impl Fn(usize) -> u64) -> Self {
        let mut order = Vec::from_iter(0..members as u16);
        order.sort_by_cached_key(|&member| place(member.into()));
        let mut places = vec![0; members];
        order.iter().zip(0..).for_each(|(&member, at)| places[usize::from(member)] = at);
        let leaf =
            |(start, &member): (usize, &u16)| Branch { member: member.into(), start, len: 1 };
        let mut top = Vec::from_iter(order.iter().enumerate().map(leaf));
        let (mut own, mut children, mut leader) = (top[usize::from(places[me])], Vec::new(), None);
        // Clusters keep within a cache at first, then within a node, and at last only within the machine.
        let mut masks = [u64::MAX, u64::MAX << 32].into_iter();
        while top.len() > MOST_CLUSTERED {
            let mask = masks.next().unwrap_or(0);
            let near = top.chunk_by(|a, b| (place(a.member) ^ place(b.member)) & mask == 0);
            let clusters = near.flat_map(|near| {
                near.chunks(near.len().div_ceil(near.len().div_ceil(MOST_CLUSTERED)))
            });
            let join = |cluster: &[Branch]| {
                let joined =
                    Branch { len: cluster.iter().map(|branch| branch.len).sum(), ..cluster[0] };
                if joined.member == me {
                    own = joined;
                    children.extend(&cluster[1..]);
                } else if cluster.iter().any(|branch| branch.member == me) {
                    leader = Some(joined.member);
                }
                joined
            };
            top = clusters.map(join).collect();
        }
        Self { own, children, leader, top, order, places }
    }

    /// The member of the top whose branch has this one.
    pub fn summit(&self) -> usize {
        self.top[self.top.partition_point(|branch| branch.start <= self.own.start) - 1].member
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cluster_leaves_its_cache_or_node_before_it_must() {
        // Two nodes of eight caches, with the ranks dealt round the caches.
        let place = |member: usize| ((member % 16 / 8 + 1) << 32 | (member % 16 + 1)) as u64;
        for me in 0..256 {
            let tree = Tree::new(me, 256, place);
            assert_eq!(
                Vec::from_iter(tree.top.iter().map(|branch| branch.member)),
                Vec::from_iter(0..16)
            );
            assert_eq!((tree.leader, tree.summit()), ((me >= 16).then_some(me % 16), me % 16));
        }
        let small_caches = |member: usize| ((member / 64 + 1) << 32 | (member / 4 + 1)) as u64;
        let tree = Tree::new(68, 128, small_caches);
        assert_eq!(
            (tree.leader, tree.own.len, tree.top.len(), tree.summit()),
            (Some(64), 4, 2, 64)
        );
    }
}
