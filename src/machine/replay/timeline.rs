//! A replay's checkpoints. They are dense near the present and ever sparser away from it, within a limit on memory.

use std::time::{Duration, Instant};

use super::pages::{Charge, Meter, Pages};
use crate::machine::{Mark, Stopped};
use crate::tape::Cursor;

/// How long the host runs between two checkpoints, which is about what a step back costs.
const SPACING: Duration = Duration::from_millis(40);
/// It runs at least this many times as long as the last checkpoint took.
const THRIFT: u32 = 4;

pub struct Checkpoint {
    /// Each hart's count of instructions.
    steps: Vec<u64>,
    pub position: u64,
    state: Vec<u8>,
    pages: Pages,
    cursor: Cursor,
    _charge: Charge,
}

pub struct Timeline {
    /// In order. The first is the recording's start, and stays.
    checkpoints: Vec<Checkpoint>,
    /// RAM, but for the pages that it has noted as written.
    base: Pages,
    meter: Meter,
    limit: u64,
    /// How long the host has run since it passed the checkpoint at this position.
    since: (u64, Duration),
    spacing: Duration,
}

impl Timeline {
    /// Starts at the machine's present state. `limit` is in bytes, and that state does not count towards it.
    pub fn new(machine: &mut Stopped, limit: u64) -> Self {
        let (base, meter) = (Pages::zeros(&machine.board().ram), Meter::default());
        let mut timeline =
            Self { checkpoints: Vec::new(), base, meter, limit, since: Default::default(), spacing: SPACING };
        timeline.add(machine);
        timeline.meter = Meter::default();
        timeline
    }

    pub fn start(&self) -> u64 {
        self.checkpoints[0].position
    }

    /// How many checkpoints there are, and the bytes that they take.
    pub fn size(&self) -> (usize, u64) {
        (self.checkpoints.len(), self.meter.bytes())
    }

    /// The last checkpoint from which `mark` can be reached, or else the first.
    pub fn before(&self, mark: Mark) -> &Checkpoint {
        let count = |checkpoint: &Checkpoint| mark.hart.map_or(checkpoint.position, |hart| checkpoint.steps[hart]);
        let after = self.checkpoints.partition_point(|checkpoint| mark.lies_ahead_of(count(checkpoint)));
        &self.checkpoints[after.saturating_sub(1)]
    }

    /// Counts a stretch that the machine has just run, and makes a checkpoint if one is due.
    pub fn pass(&mut self, machine: &mut Stopped, time: Duration) {
        let position = machine.instructions();
        let last = self.before(Mark::at(position)).position;
        self.since = (last, if last == self.since.0 { self.since.1 + time } else { Duration::ZERO });
        if self.since.1 >= self.spacing {
            self.keep(machine);
        }
    }

    /// Makes a checkpoint now, at the cost of others if there is no room.
    pub fn keep(&mut self, machine: &mut Stopped) {
        let (position, began) = (machine.instructions(), Instant::now());
        if self.before(Mark::at(position)).position == position {
            return;
        }
        self.add(machine);
        while self.meter.bytes() > self.limit
            && let Some(index) = least_useful(&Vec::from_iter(self.checkpoints.iter().map(|it| it.position)), position)
        {
            self.checkpoints.remove(index);
        }
        (self.since, self.spacing) = ((position, Duration::ZERO), SPACING.max(THRIFT * began.elapsed()));
    }

    fn add(&mut self, machine: &mut Stopped) {
        let written = take_written(machine);
        self.base = self.base.updated(&machine.board().ram, &written, &self.meter);
        let (position, state) = (machine.instructions(), machine.save_state());
        let checkpoint = Checkpoint {
            steps: machine.harts().map(|hart| hart.core.state.steps).collect(),
            position,
            _charge: self.meter.charge(state.capacity() + self.base.own_size()),
            state,
            pages: self.base.clone(),
            cursor: machine.board().gate.cursor(),
        };
        self.checkpoints.insert(self.checkpoints.partition_point(|other| other.position < position), checkpoint);
    }

    /// Puts the machine at [`Self::before`].
    pub fn rewind(&mut self, machine: &mut Stopped, mark: Mark) {
        let (checkpoint, gate) = (self.before(mark), machine.board().gate.clone());
        let (player, written) = (gate.take_player().expect("the machine is a replay"), take_written(machine));
        checkpoint.pages.restore(&machine.board().ram, &self.base, &written);
        machine.load_state(&checkpoint.state).expect("a machine takes up its own state");
        take_written(machine);
        gate.play(player, checkpoint.cursor);
        (self.base, self.since) = (checkpoint.pages.clone(), (checkpoint.position, Duration::ZERO));
    }
}

/// The pages that may have changed since the last call.
fn take_written(machine: &mut Stopped) -> Vec<usize> {
    machine.processors.iter_mut().for_each(|processor| processor.hart.revoke_writes());
    machine.board().ram.watch().take_written()
}

/// The checkpoint whose loss leaves the least gap for its distance from the present. Never the first or the present's.
fn least_useful(positions: &[u64], present: u64) -> Option<usize> {
    let harm = |index: usize| {
        let gap = positions[(index + 1).min(positions.len() - 1)] - positions[index - 1];
        gap as f64 / positions[index].abs_diff(present) as f64
    };
    let candidates = (1..positions.len()).filter(|&index| positions[index] != present);
    candidates.min_by(|&one, &other| harm(one).total_cmp(&harm(other)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_leaves_gaps_in_proportion_to_their_distance() {
        let mut positions = Vec::new();
        for present in 0..10_000 {
            positions.push(present);
            if positions.len() > 40 {
                positions.remove(least_useful(&positions, present).unwrap());
            }
        }
        assert_eq!((positions[0], &positions[38..]), (0, &[9998, 9999][..]));
        assert!(positions.windows(2).all(|pair| pair[1] - pair[0] <= 10_000 - pair[1]), "{positions:?}");
    }
}
