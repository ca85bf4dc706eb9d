use std::cmp::Reverse;

use proptest::prelude::*;

use super::*;
use crate::devices::testing::{harts, seeded, traffic};

struct Rig {
    plic: Arc<Mutex<Plic>>,
    harts: Vec<Arc<HartLine>>,
}

fn claim_register(context: usize) -> u64 {
    CONTEXT + CONTEXT_STRIDE * context as u64 + 4
}

impl Rig {
    fn new(count: usize) -> Self {
        let harts = harts(count);
        Self { plic: Arc::new(Mutex::new(Plic::new(harts.clone()))), harts }
    }

    /// With source 10 routed to `context`.
    fn routed(context: usize) -> (Self, IrqLine) {
        let rig = Self::new(64);
        rig.write(4 * 10, 1);
        rig.write(ENABLE + ENABLE_STRIDE * context as u64, 1 << 10);
        let line = Plic::line(&rig.plic, 10);
        (rig, line)
    }

    fn read(&self, offset: u64) -> u64 {
        self.plic.lock().read(offset, 4).unwrap()
    }

    fn write(&self, offset: u64, value: u64) {
        self.plic.lock().write(offset, 4, value).unwrap();
    }

    fn interrupts(&self, context: usize) -> bool {
        self.harts[context / 2].levels() >> [11, 9][context % 2] & 1 != 0
    }
}

#[test]
fn a_source_is_pending_until_it_is_claimed() {
    let (rig, line) = Rig::routed(127);
    line.set(true);
    line.set(false);
    assert!(rig.read(PENDING) == 1 << 10 && rig.interrupts(127) && !rig.interrupts(126));
    assert_eq!((rig.read(claim_register(126)), rig.read(claim_register(127))), (0, 10));
    assert!(rig.read(PENDING) == 0 && !rig.interrupts(127));
}

#[test]
fn after_completion_only_a_new_event_that_still_stands_interrupts() {
    for (while_claimed, again) in [(&[][..], false), (&[true], true), (&[true, false], false), (&[false, true], true)] {
        let (rig, line) = Rig::routed(1);
        line.set(true);
        assert_eq!(rig.read(claim_register(1)), 10);
        while_claimed.iter().for_each(|&level| line.set(level));
        assert!(!rig.interrupts(1));
        rig.write(claim_register(1), 10);
        assert_eq!(rig.interrupts(1), again, "{while_claimed:?}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Drive(bool),
    Priority(u8),
    Enable(bool),
    Threshold(u8),
    Claim,
    Complete,
}

#[derive(Clone, Copy, Default)]
struct ModelSource {
    priority: u8,
    enabled: [bool; 4],
    pending: bool,
    /// While claimed, whether the line was last driven high.
    claimed: Option<bool>,
}

fn model_best(sources: &[ModelSource], context: usize, threshold: u8) -> usize {
    let eligible =
        |&id: &usize| sources[id].pending && sources[id].enabled[context] && sources[id].priority > threshold;
    (1..sources.len()).filter(eligible).min_by_key(|&id| Reverse(sources[id].priority)).unwrap_or(0)
}

fn steps() -> impl Strategy<Value = Vec<(Step, usize, usize)>> {
    let step = prop_oneof![
        3 => proptest::bool::weighted(0.7).prop_map(Step::Drive),
        1 => (0..10u8).prop_map(Step::Priority),
        2 => proptest::bool::weighted(0.8).prop_map(Step::Enable),
        1 => (0..4u8).prop_map(Step::Threshold),
        2 => Just(Step::Claim),
        2 => Just(Step::Complete),
    ];
    proptest::collection::vec((step, proptest::sample::select(&[1, 31, 32, 64, 95][..]), 0..4usize), 0..200)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_agrees_with_a_simple_model(steps in steps()) {
        let (rig, mut sources, mut thresholds) = (Rig::new(2), [ModelSource::default(); 96], [0; 4]);
        for (step, id, context) in steps {
            let (source, word, bit) = (&mut sources[id], 4 * (id as u64 / 32), id % 32);
            match step {
                Step::Drive(level) => {
                    Plic::line(&rig.plic, id as u32).set(level);
                    source.pending |= level && source.claimed.is_none();
                    source.claimed = source.claimed.map(|_| level);
                }
                Step::Priority(priority) => {
                    rig.write(4 * id as u64, priority.into());
                    source.priority = priority % 8;
                }
                Step::Enable(on) => {
                    let register = ENABLE + ENABLE_STRIDE * context as u64 + word;
                    rig.write(register, rig.read(register) & !(1 << bit) | u64::from(on) << bit);
                    source.enabled[context] = on;
                }
                Step::Threshold(threshold) => {
                    rig.write(claim_register(context) - 4, threshold.into());
                    thresholds[context] = threshold;
                }
                Step::Claim => {
                    let best = model_best(&sources, context, 0);
                    prop_assert_eq!(rig.read(claim_register(context)), best as u64);
                    (sources[best].pending, sources[best].claimed) = (false, Some(false));
                }
                Step::Complete => {
                    rig.write(claim_register(context), id as u64);
                    source.pending |= source.claimed.take() == Some(true);
                }
            }
            prop_assert_eq!(rig.read(PENDING + word) >> bit & 1 != 0, sources[id].pending);
            for (context, threshold) in thresholds.into_iter().enumerate() {
                prop_assert_eq!(rig.interrupts(context), model_best(&sources, context, threshold) != 0);
            }
        }
    }

    #[test]
    fn reset_undoes_any_traffic(accesses in traffic(
        prop_oneof![0..0x200u64, PENDING..PENDING + 32, ENABLE..ENABLE + 0x200, CONTEXT..CONTEXT + 12, 0..Plic::SIZE - 8],
        4,
    )) {
        let rig = Rig::new(1);
        (1..=Plic::SOURCES).for_each(|source| Plic::line(&rig.plic, source).set(true));
        accesses.iter().for_each(|access| access.apply(&mut *rig.plic.lock()));
        rig.plic.lock().reset();
        prop_assert_eq!((rig.harts[0].levels(), rig.read(PENDING), rig.read(ENABLE)), (0, 0, 0));
    }
}
