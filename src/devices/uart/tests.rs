use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use proptest::prelude::*;

use super::pacing::BURST;
use super::*;
use crate::devices::testing::{Probe, seeded, traffic, waker};

#[derive(Default)]
struct Wire {
    input: VecDeque<Input>,
    output: Vec<u8>,
    congested: bool,
}

impl CharBackend for Arc<Mutex<Wire>> {
    fn read(&mut self) -> Option<Input> {
        self.lock().input.pop_front()
    }

    fn write(&mut self, bytes: &[u8]) -> bool {
        self.lock().output.extend(bytes);
        self.has_room()
    }

    fn has_room(&self) -> bool {
        !self.lock().congested
    }
}

struct Rig {
    uart: Uart,
    wire: Arc<Mutex<Wire>>,
    irq: Probe,
    wakes: Receiver<()>,
}

impl Rig {
    fn new() -> Self {
        let (wire, irq, (waker, wakes)) = (Arc::<Mutex<Wire>>::default(), Probe::default(), waker());
        Self { uart: Uart::new(Box::new(wire.clone()), Arc::default(), irq.line(), waker), wire, irq, wakes }
    }

    fn get(&mut self, register: u64) -> u8 {
        self.uart.read(register, 1).unwrap() as u8
    }

    fn set(&mut self, register: u64, value: u8) {
        self.uart.write(register, 1, value.into()).unwrap();
    }

    fn paste(&mut self, bytes: &[u8]) {
        self.wire.lock().input.extend(bytes.iter().map(|&byte| Input::Byte(byte)));
        self.uart.service();
    }

    fn drain(&mut self) -> Vec<u8> {
        std::iter::from_fn(|| (self.get(LSR) & LSR_DATA_READY != 0).then(|| self.get(DATA))).collect()
    }
}

#[test]
fn it_passes_for_a_16550a() {
    let mut rig = Rig::new();
    assert_eq!([IER, IIR, LCR, MCR, LSR, MSR].map(|register| rig.get(register)), [0, 1, 0, 8, 0x60, 0xb0]);
    for (register, value, read_back) in [(IER, 0xff, 0x0f), (IER, 0, 0), (SCR, 0xa5, 0xa5), (IIR, 0x21, 0xc1)] {
        rig.set(register, value);
        assert_eq!(rig.get(register), read_back);
    }
    for (register, value) in [(LCR, LCR_DLAB), (DATA, 3), (IER, 0x12)] {
        rig.set(register, value);
    }
    assert_eq!([rig.get(DATA), rig.get(IER)], [3, 0x12]);
    rig.set(LCR, 3);
    assert!(rig.get(IER) == 0 && rig.wire.lock().output.is_empty());
}

#[test]
fn loopback_cuts_off_the_host_and_has_a_fifo_of_16() {
    let mut rig = Rig::new();
    rig.paste(b"host");
    rig.set(IIR, FCR_ENABLE);
    rig.set(IER, IER_MODEM_STATUS);
    rig.set(MCR, MCR_LOOPBACK | 0x0a);
    assert!(rig.irq.is_high());
    assert_eq!([rig.get(MSR), rig.get(MSR)], [0x92, 0x90]);
    assert!(!rig.irq.is_high());
    (0..20).for_each(|byte| rig.set(DATA, byte));
    assert_eq!([rig.get(LSR), rig.get(LSR)], [0x63, 0x61]);
    assert_eq!(rig.drain(), Vec::from_iter(0..16));
    rig.set(MCR, 0);
    assert!(rig.drain() == b"host" && rig.wire.lock().output.is_empty());
}

#[test]
fn the_transmit_interrupt_comes_when_enabled_and_goes_when_identified() {
    let mut rig = Rig::new();
    for _ in 0..2 {
        rig.set(IER, IER_THR_EMPTY);
        assert!(rig.irq.is_high());
        assert_eq!([rig.get(IIR), rig.get(IIR)], [IIR_THR_EMPTY, IIR_NONE]);
        assert!(!rig.irq.is_high());
        rig.set(IER, 0);
    }
}

#[test]
fn a_transmit_interrupt_that_is_never_cleared_has_one_event_for_each_byte() {
    let mut rig = Rig::new();
    rig.set(IER, IER_THR_EMPTY | IER_RECEIVED);
    assert_eq!(rig.irq.take_events(), 1);
    assert_eq!((rig.get(LSR), rig.get(DATA), rig.irq.take_events()), (0x60, 0, 0));
    rig.set(DATA, b'a');
    assert_eq!(rig.irq.take_events(), 1);
    rig.paste(b"b");
    assert_eq!(rig.irq.take_events(), 1);
}

#[test]
fn waiting_input_interrupts_when_enabled_and_after_each_read() {
    let mut rig = Rig::new();
    rig.paste(b"abcd");
    rig.set(IIR, FCR_ENABLE | FCR_CLEAR_RECEIVER | 0x40);
    assert!(!rig.irq.is_high());
    rig.set(IER, IER_RECEIVED);
    for (byte, iir) in b"abcd".iter().zip([0xc4, 0xcc, 0xcc, 0xcc]) {
        assert_eq!((rig.irq.take_events(), rig.get(IIR), rig.get(DATA)), (1, iir, *byte));
    }
    assert!(!rig.irq.is_high());
}

#[test]
fn a_break_is_reported_once_in_its_place() {
    let mut rig = Rig::new();
    rig.set(IER, IER_LINE_STATUS);
    rig.wire.lock().input.extend([Input::Byte(1), Input::Break]);
    rig.paste(b"h");
    assert_eq!([LSR, DATA, IIR, LSR, IIR, LSR].map(|register| rig.get(register)), [0x61, 1, 6, 0x71, 1, 0x61]);
    assert_eq!(rig.drain(), b"\0h");
}

#[test]
fn the_transmitter_is_busy_while_the_host_lacks_room() {
    let mut rig = Rig::new();
    rig.set(IER, IER_THR_EMPTY);
    rig.wire.lock().congested = true;
    b"ab".iter().for_each(|&byte| rig.set(DATA, byte));
    rig.uart.service();
    assert!(rig.get(LSR) == 0 && !rig.irq.is_high());
    rig.wire.lock().congested = false;
    rig.uart.service();
    assert!(rig.get(LSR) == 0x60 && rig.irq.is_high() && rig.wire.lock().output == b"ab");
}

#[test]
fn a_long_paste_arrives_whole_and_in_bursts_if_it_interrupts() {
    let text: Vec<u8> = (0..4000u32).map(|index| (index % 251) as u8).collect();
    let mut rig = Rig::new();
    rig.paste(&text);
    assert_eq!(rig.drain(), text);

    rig.set(IER, IER_RECEIVED);
    rig.paste(&text);
    for (index, burst) in text.chunks(BURST as usize).enumerate() {
        if index > 0 {
            rig.wakes.recv().unwrap();
            rig.uart.service();
        }
        assert!(rig.irq.is_high() && rig.drain() == burst && !rig.irq.is_high());
    }
}

#[test]
fn firmware_shares_the_console() {
    let mut rig = Rig::new();
    rig.set(IER, IER_RECEIVED);
    rig.paste(b"ab");
    assert_eq!((rig.get(DATA), rig.uart.take(), rig.uart.take(), rig.irq.is_high()), (b'a', Some(b'b'), None, false));
    rig.set(DATA, b'1');
    rig.set(LCR, LCR_DLAB);
    rig.uart.put(b"23");
    assert_eq!(rig.wire.lock().output, b"123");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn under_any_traffic_the_line_follows_iir_and_unread_input_is_kept(accesses in traffic(0..9u64, 1)) {
        let (mut rig, text) = (Rig::new(), Vec::from_iter(0..40));
        rig.paste(&text);
        let mut consumed = 0;
        for access in accesses {
            let from_host = rig.get(LCR) & LCR_DLAB == 0 && rig.get(MCR) & MCR_LOOPBACK == 0;
            consumed += usize::from(from_host && access.offset == DATA && access.value.is_none());
            access.apply(&mut rig.uart);
            prop_assert_eq!(rig.irq.is_high(), rig.uart.state.cause() != IIR_NONE);
        }
        rig.uart.reset();
        prop_assert!(!rig.irq.is_high());
        prop_assert_eq!(rig.drain(), &text[consumed.min(text.len())..]);
    }
}
