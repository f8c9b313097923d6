//! A cell reaches each of its readers whole, is not filled again under one, and loses no wake-up.

use loom::thread::spawn;
use loom_tests::cells;
use loom_tests::cells::Cells;

use crate::explore;

/// A length that lies in the head, and one that takes two blocks.
const LENGTHS: [usize; 2] = [8, 100];

fn try_publish(writer: &mut Cells, mark: u8, len: usize, readers: &[usize]) -> bool {
    let room = writer.find_room(0, len);
    room.map(|room| {
        writer.publish(room, [mark.into(); 4], readers.iter().copied(), |to| to.fill(mark))
    })
    .is_some()
}

/// Reads rank 0's cell if it is this reader's, and returns its mark.
fn try_read(reader: &mut Cells, len: usize) -> Option<u8> {
    let given = reader.peek(0, 0)?;
    let mark = given.label[0] as u8;
    assert_eq!(given.label, [u64::from(mark); 4]);
    reader.view(&given, |payload| assert_eq!(payload.bytes(), vec![mark; len])).unwrap();
    reader.give_back(0, 0);
    Some(mark)
}

#[test]
fn a_cell_is_filled_again_only_when_all_its_readers_have_done() {
    for len in LENGTHS {
        explore(3, move || {
            let [mut writer, first, second] = cells();
            let readers = [first, second].map(|mut reader| {
                spawn(move || {
                    (Vec::from_iter((0..2).filter_map(|_| try_read(&mut reader, len))), reader)
                })
            });
            assert!(try_publish(&mut writer, 1, len, &[1, 2]));
            let is_filled_again = try_publish(&mut writer, 2, len, &[1]);
            let [first, second] = readers.map(|reader| {
                let (mut marks, mut reader) = reader.join().unwrap();
                marks.extend(try_read(&mut reader, len));
                marks
            });
            assert_eq!(
                (&first[..], &second[..]),
                (&[1, 2][..1 + usize::from(is_filled_again)], &[1][..])
            );
        });
    }
}

fn is_woken(waker: &mut Cells, sleeper: usize) -> bool {
    let mut woken = Vec::new();
    waker.wake_sleepers(|rank| woken.push(rank));
    woken == [sleeper]
}

#[test]
fn a_reader_that_enlists_finds_the_cell_or_is_woken() {
    explore(3, || {
        let [mut writer, mut reader] = cells();
        let has_found = spawn(move || (reader.enlist(0), try_read(&mut reader, 8)).1.is_some());
        assert!(try_publish(&mut writer, 1, 8, &[1]));
        assert!(is_woken(&mut writer, 1) | has_found.join().unwrap(), "it sleeps for ever");
    });
}

#[test]
fn a_writer_that_enlists_gets_its_cell_back_or_is_woken() {
    explore(3, || {
        let [mut writer, mut reader] = cells();
        assert!(try_publish(&mut writer, 1, 8, &[1]));
        let has_woken =
            spawn(move || try_read(&mut reader, 8).is_some() && is_woken(&mut reader, 0));
        writer.enlist(1);
        assert!(
            try_publish(&mut writer, 2, 8, &[1]) | has_woken.join().unwrap(),
            "it sleeps for ever"
        );
    });
}
