//! `gdbstub` as a function from a packet to its replies. It never sees the connection, and an error only restarts it.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine as State;
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason};

use super::arch::{General, Number};
use super::debugger::Debugger;
use super::packet::{self, PACKET_SIZE};

/// `$`, `#` and the checksum.
const FRAME: usize = 4;

#[derive(Clone, Default)]
struct Buffer(Rc<RefCell<Vec<u8>>>);

impl Connection for Buffer {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.0.borrow_mut().push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

#[derive(Default)]
pub struct Stub {
    /// None at first and after an error.
    state: Option<State<'static, Debugger, Buffer>>,
    output: Buffer,
    /// The client's `qSupported`, which a new state machine has to hear too.
    pub greeting: Vec<u8>,
    /// Set once the client has detached or killed, or the subject has ended.
    pub disconnected: Option<DisconnectReason>,
}

impl Stub {
    pub fn answer(&mut self, debugger: &mut Debugger, body: &[u8]) -> Vec<Vec<u8>> {
        if self.state.is_none() {
            let stub = GdbStub::builder(self.output.clone()).packet_buffer_size(PACKET_SIZE + FRAME).build();
            self.state = stub.ok().and_then(|stub| stub.run_state_machine(debugger).ok());
            self.feed(debugger, &self.greeting.clone());
            self.replies();
        }
        self.feed(debugger, body);
        let replies = self.replies();
        if self.state.is_some() { replies } else { vec![b"E16".to_vec()] }
    }

    /// The reply that reports a stop, with the registers that gdb would otherwise ask for.
    pub fn report(&mut self, debugger: &mut Debugger, reason: MultiThreadStopReason<u64>) -> Option<Vec<u8>> {
        let Some(State::Running(running)) = self.state.take() else { return None };
        let registers = General::registers();
        let values: Vec<_> =
            debugger.registers(&registers).unwrap_or_default().into_iter().map(u64::to_le_bytes).collect();
        let mut pairs = registers.into_iter().map(Number).zip(values.iter().map(|value| &value[..]));
        self.state = running.report_stop_with_regs(debugger, reason, &mut pairs).ok();
        self.return_to_idle();
        self.replies().pop()
    }

    fn feed(&mut self, debugger: &mut Debugger, body: &[u8]) {
        self.state = self.state.take().and_then(|state| {
            packet::frame(body).into_iter().try_fold(state, |state, byte| match state {
                State::Idle(idle) => idle.incoming_data(debugger, byte).ok(),
                State::Running(running) => running.incoming_data(debugger, byte).ok(),
                _ => None,
            })
        });
        self.return_to_idle();
    }

    fn return_to_idle(&mut self) {
        self.state = match self.state.take() {
            Some(State::Disconnected(ended)) => {
                self.disconnected = Some(ended.get_reason());
                Some(ended.return_to_idle())
            }
            other => other,
        };
    }

    /// The bodies of the packets written since the last call. Acknowledgements are the link's business.
    fn replies(&mut self) -> Vec<Vec<u8>> {
        let output = self.output.0.take();
        let framed = output.split(|&byte| byte == b'$').skip(1);
        framed.filter_map(|frame| frame.split(|&byte| byte == b'#').next().map(<[u8]>::to_vec)).collect()
    }
}
