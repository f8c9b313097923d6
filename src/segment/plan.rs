//! Choosing a segment's sizes: what was asked for, and defaults that shrink to fit.

use super::layout::Layout;
use crate::config::{Config, RANKS};
use crate::error::{Error, Result};

/// The default pool of a job of up to `FEW_RANKS`.
const FULL_POOL: u64 = 2816 << 10;
const FEW_RANKS: usize = 32;
/// In a larger job, the default pool is what a rank's board and FIFO leave of `SHARE`, or `LEAST_POOL`.
const SHARE: u64 = 2 << 20;
const LEAST_POOL: u64 = 768 << 10;
/// Defaults shrink this far to leave half of the free space to others, and further only to fit.
const MODEST_HALVINGS: u32 = 2;

/// The largest layout that fits `free` bytes, or else the smallest that the settings allow.
pub(super) fn plan(ranks: usize, config: &Config, free: u64) -> Result<Layout> {
    let (limit, pool) = sizes(ranks, config, free)?;
    Ok(Layout::new(ranks, limit, config.fragment_size, pool))
}

/// That layout's limit and pool size.
pub(crate) fn sizes(ranks: usize, config: &Config, free: u64) -> Result<(usize, usize)> {
    if !RANKS.contains(&ranks) {
        let why = format!("a segment cannot have {ranks} ranks: it takes 1 to {}", RANKS.end());
        return Err(Error::Argument { why });
    }
    config.check()?;
    let halved = |times: u32| {
        let limit =
            config.free_list_limit.unwrap_or((Layout::default_limit(ranks) >> times).max(1));
        let pool =
            config.pool_size.unwrap_or((default_pool(ranks) >> times).max(config.fragment_size));
        (limit, pool)
    };
    let len = |(limit, pool)| Layout::new(ranks, limit, config.fragment_size, pool).file_len();
    let fits = |times| len(halved(times)) <= if times < MODEST_HALVINGS { free / 2 } else { free };
    Ok(halved((0..10).find(|&times| fits(times)).unwrap_or(10)))
}

fn default_pool(ranks: usize) -> usize {
    let [header, board, fifo, _] =
        Layout::new(ranks, Layout::default_limit(ranks), 1024, 0).part_lens();
    let left = SHARE.saturating_sub(header + board + fifo).max(LEAST_POOL);
    (if ranks <= FEW_RANKS { FULL_POOL } else { left }) as usize
}

#[cfg(test)]
mod tests {
    use super::super::header;
    use super::*;
    use crate::segment::layout::CELLS;

    #[test]
    fn default_sizes_keep_their_bounds_for_every_number_of_ranks() {
        let mut previous = usize::MAX;
        for ranks in 1..=1024 {
            let layout = plan(ranks, &Config::new(), u64::MAX).unwrap();
            let per_rank = match ranks {
                ..=32 => 4 << 20,
                33..=256 => 2 << 20,
                _ => 6 << 20,
            };
            assert!(layout.file_len() <= ranks as u64 * per_rank, "{layout:?}");
            assert!((64..=previous).contains(&layout.limit), "{layout:?}");
            assert_eq!(layout.limit == 1024, ranks <= 16);
            assert!(layout.fragments() <= layout.limit && layout.fragment_size() >= 32 << 10);
            previous = layout.limit;
        }
    }

    #[test]
    fn any_settings_give_parts_that_do_not_overlap_and_a_header_that_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let size = random.usize(1024..70_000);
            let config = Config::new()
                .free_list_limit(random.usize(1..300))
                .fragment_size(size)
                .pool_size(size + random.usize(..1 << 20));
            let layout = plan(random.usize(1..9), &config, u64::MAX).unwrap();
            let ranks = || 0..layout.ranks;
            let cells = layout.cells();
            let rows = ranks().map(|rank| cells.row(rank)..cells.sleepers(rank) + 8 * cells.words);
            let heads = (0..CELLS).flat_map(|cell| ranks().map(move |rank| cells.head(rank, cell)));
            let heads = heads.map(|head| head..head + cells.inline + cells.most_inline());
            let homes = ranks().flat_map(|rank| {
                let arena = cells.arena(rank)..cells.arena(rank) + CELLS * cells.block;
                ranks().map(move |from| layout.lane(from, rank)).chain([layout.pool(rank), arena])
            });
            let boards = ranks().map(|rank| layout.board(rank));
            let parts: Vec<_> = boards.chain(rows).chain(heads).chain(homes).collect();
            assert!(parts.windows(2).all(|pair| pair[0].end <= pair[1].start), "{layout:?}");
            assert_eq!(parts.last().unwrap().end as u64, layout.file_len());

            let (offset, _) = layout.fragment_offsets().last().unwrap();
            assert!(
                offset + size <= layout.pool(0).len().min(config.pool_size.unwrap()),
                "{layout:?}"
            );
            let bytes = [&header::MAGIC[..], &header::encode(&layout, false)].concat();
            assert_eq!(header::decode(&bytes.try_into().unwrap(), layout.file_len()), Ok(layout));
        }
    }

    #[test]
    fn only_defaults_shrink_to_fit() {
        let docker = 64 << 20;
        assert_eq!(plan(2, &Config::new(), docker).unwrap().limit, 1024);
        for ranks in [16, 32, 64, 128] {
            assert!(plan(ranks, &Config::new(), docker).unwrap().file_len() <= docker, "{ranks}");
        }
        let explicit = plan(32, &Config::new().free_list_limit(1024), docker).unwrap();
        assert!(explicit.limit == 1024 && explicit.file_len() > docker);
    }
}
