use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Question N is asked at position N, and is the last of its part if it says so.
fn record(path: &Path, answers: &[(Vec<u8>, bool)]) {
    let mut recorder = Recorder::create(path).unwrap();
    recorder.put(Kind::Machine, 0, b"machine".into());
    for (position, (answer, is_last)) in (1..).zip(answers) {
        recorder.note(7, |bytes| bytes.extend(answer));
        recorder.reach(position, if *is_last { Duration::MAX } else { Duration::ZERO });
    }
    recorder.finish(answers.len() as u64, 42);
}

/// The answers from the cursor to the end.
fn play(player: &mut Player, cursor: Cursor) -> Vec<(Cursor, Vec<u8>)> {
    player.seek(cursor);
    let next = || {
        let cursor = Some(player.cursor()).filter(|cursor| cursor.questions < player.end())?;
        Some((cursor, player.recall(7, |bytes| Some(bytes.to_vec())).unwrap()))
    };
    std::iter::from_fn(next).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_cut_or_damaged_file_gives_a_true_prefix_from_any_point(
        answers in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..3), any::<bool>()), 1..30),
        place in any::<prop::sample::Index>(),
        is_cut: bool,
    ) {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("tape");
        record(&path, &answers);
        let mut player = Player::open(&path).unwrap();
        let whole = play(&mut player, Cursor::default());
        prop_assert!(whole.iter().map(|(_, answer)| answer).eq(answers.iter().map(|(answer, _)| answer)));
        prop_assert_eq!(player.ending(), &Ending::Exit(42));
        let from = place.index(whole.len());
        prop_assert_eq!(play(&mut player, whole[from].0), &whole[from..]);

        let mut bytes = fs::read(&path)?;
        let at = place.index(bytes.len());
        if is_cut { bytes.truncate(at) } else { bytes[at] ^= 0x10 }
        fs::write(&path, bytes)?;
        if let Some(mut player) = Player::open(&path).ok().filter(|player| player.machine().is_ok()) {
            let rest = play(&mut player, Cursor::default());
            prop_assert!(rest.iter().zip(&whole).all(|(left, all)| left.1 == all.1));
            let is_told = if is_cut { *player.ending() == Ending::CutShort } else { matches!(player.ending(), Ending::Damaged(_)) };
            prop_assert!(is_told);
        }
    }
}

#[test]
fn the_answers_of_one_turn_do_not_pile_up_in_memory() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tape");
    let mut recorder = Recorder::create(&path).unwrap();
    recorder.put(Kind::Machine, 0, Vec::new());
    for byte in 0..20 {
        recorder.note(7, |bytes| {
            assert!(bytes.len() < 5 << 20);
            bytes.extend_from_slice(&vec![byte; 1 << 20]);
        });
    }
    recorder.finish(20, 0);
    let played = play(&mut Player::open(&path).unwrap(), Cursor::default());
    assert!(played.into_iter().map(|(_, answer)| answer).eq((0..20).map(|byte| vec![byte; 1 << 20])));
}

#[test]
fn a_recording_is_private_and_replaces_only_another() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tape");
    record(&path, &[]);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    record(&path, &[]);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    fs::write(&path, "a disk image").unwrap();
    assert!(Recorder::create(&path).is_err());
    assert_eq!(fs::read(&path).unwrap(), b"a disk image");
}
