//! A sampling profiler that needs nothing in the guest. It writes the Firefox Profiler's own format.

mod stacks;

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fxprof_processed_profile::{CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, ProcessHandle};
use fxprof_processed_profile::{Profile, SamplingInterval, ThreadHandle, Timestamp};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::stacks::{Sample, Stacks};
use super::{Linux, Tid};
use crate::formats::debug::DebugFile;
use crate::host::output::Output;
use crate::machine::{Status, Stopped};

/// Just under a millisecond, and prime, so that samples do not fall in step with a guest's timer.
const PERIOD_NANOS: u64 = 999_983;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProfileOptions {
    pub path: PathBuf,
    /// ELF files that name the guest's code.
    pub symbols: Vec<PathBuf>,
    /// More of those, if they turn out to be ELF files: the machine's own.
    pub boot_files: Vec<PathBuf>,
}

pub struct Profiler {
    collector: Arc<Mutex<Collector>>,
    file: Output,
    path: PathBuf,
}

struct Collector {
    stacks: Stacks,
    profile: Profile,
    /// By [`stacks::Layer`].
    categories: [CategoryHandle; 3],
    /// A process that executes another program becomes another here.
    processes: FxHashMap<(Tid, String), ProcessHandle>,
    threads: FxHashMap<(ProcessHandle, Tid), ThreadHandle>,
}

impl Profiler {
    pub fn start(linux: &Linux, machine: &mut Stopped, options: &ProfileOptions) -> Result<Self> {
        let mut files = Vec::new();
        for path in &options.symbols {
            let file = DebugFile::open(path).with_context(|| format!("-profile symbols={}", path.display()))?;
            files.push((path.file_name().unwrap_or_default().display().to_string(), Arc::new(file)));
        }
        files.extend(
            options.boot_files.iter().flat_map(|path| DebugFile::open(path)).map(|file| (String::new(), file.into())),
        );
        let file = Output::create(&options.path).with_context(|| format!("-profile {}", options.path.display()))?;
        let mut profile =
            Profile::new("hartwell", SystemTime::now().into(), SamplingInterval::from_nanos(PERIOD_NANOS));
        profile.set_symbolicated(true);
        let categories =
            [("User", CategoryColor::Yellow), ("Kernel", CategoryColor::Orange), ("Firmware", CategoryColor::Purple)];
        let categories = categories.map(|(name, color)| profile.add_category(name, color));
        let (stacks, (processes, threads)) = (Stacks::new(linux.clone(), files), Default::default());
        let collector = Arc::new(Mutex::new(Collector { stacks, profile, categories, processes, threads }));
        match machine.config().icount {
            Some(icount) => sample_by_count(machine, PERIOD_NANOS >> icount.shift, collector.clone()),
            None => sample_by_time(machine, collector.clone()),
        }
        Ok(Self { collector, file, path: options.path.clone() })
    }

    /// Writes the file.
    pub fn finish(self) -> Result<()> {
        let mut writer = BufWriter::new(self.file);
        let written = serde_json::to_writer(&mut writer, &self.collector.lock().profile).map_err(Into::into);
        written.and_then(|()| writer.flush()).with_context(|| format!("-profile {}", self.path.display()))
    }
}

/// Only one hart runs at a time, and a stretch that a replay goes over again is sampled only once.
fn sample_by_count(machine: &mut Stopped, period: u64, collector: Arc<Mutex<Collector>>) {
    machine.set_waypoint("profile", machine.instructions() + period, move |machine| {
        machine.hart_in_turn().into_iter().for_each(|hart| collector.lock().sample(machine, hart));
        sample_by_count(machine, period, collector);
    });
}

fn sample_by_time(machine: &Stopped, collector: Arc<Mutex<Collector>>) {
    let control = machine.control().clone();
    let sample = move |machine: &mut Stopped| {
        let awake = machine.harts().filter(|hart| machine.status() == Status::Running && !hart.core.state.waiting);
        awake.for_each(|hart| collector.lock().sample(machine, hart.id()));
    };
    crate::host::spawn_or_exit("profiler", move || {
        while control.with(&sample).is_ok() {
            std::thread::sleep(Duration::from_nanos(PERIOD_NANOS));
        }
    });
}

impl Collector {
    fn sample(&mut self, machine: &Stopped, hart: usize) {
        let Sample { process, thread: (tid, name), frames } = self.stacks.sample(machine, hart);
        let (profile, time) = (&mut self.profile, Timestamp::from_nanos_since_reference(machine.board().clock.nanos()));
        let is_main = tid == process.0;
        let process =
            *self.processes.entry(process).or_insert_with_key(|(pid, name)| profile.add_process(name, *pid, time));
        let thread =
            *self.threads.entry((process, tid)).or_insert_with(|| profile.add_thread(process, tid, time, is_main));
        profile.set_thread_name(thread, &name);
        let frames = frames.iter().rev().map(|(layer, name)| FrameInfo {
            frame: Frame::Label(profile.intern_string(name)),
            category_pair: self.categories[*layer as usize].into(),
            flags: FrameFlags::empty(),
        });
        let frames: Vec<_> = frames.collect();
        let stack = profile.intern_stack_frames(thread, frames.into_iter());
        profile.add_sample(thread, time, stack, CpuDelta::from_nanos(PERIOD_NANOS), 1);
    }
}
