//! A console behind the gate. The guest sees input only once it is admitted, and never sees how fast output is read.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Gate, Port, Question};
use crate::chardev::{CharBackend, Input};
use crate::host::Waker;

struct Line {
    backend: Box<dyn CharBackend>,
    /// The next input. Once there is none, the back end is not asked again until it has knocked.
    next: Option<Input>,
    has_peer: bool,
}

impl Line {
    fn has_news(&mut self) -> bool {
        let had_peer = std::mem::replace(&mut self.has_peer, self.backend.has_peer());
        let has_begun = self.next.is_none() && {
            self.next = self.backend.read();
            self.next.is_some()
        };
        has_begun || had_peer != self.has_peer
    }

    fn read(&mut self) -> Option<Input> {
        let input = self.next?;
        self.next = self.backend.read();
        Some(input)
    }
}

struct Console {
    gate: Arc<Gate>,
    line: Arc<Mutex<Line>>,
}

impl Gate {
    pub fn console(self: &Arc<Self>, backend: Box<dyn CharBackend>) -> Box<dyn CharBackend> {
        if self.is_open {
            return backend;
        }
        let line = Line { has_peer: backend.has_peer(), backend, next: None };
        Box::new(Console { gate: self.clone(), line: Arc::new(Mutex::new(line)) })
    }
}

impl CharBackend for Console {
    fn connect(&mut self, service: Waker) {
        let line = Arc::downgrade(&self.line);
        let has_news = Box::new(move || line.upgrade().is_some_and(|line| line.lock().has_news()));
        let knock = self.gate.add_port(Port { service, has_news });
        self.line.lock().backend.connect(knock.clone());
        // It may have input already.
        knock();
    }

    fn read(&mut self) -> Option<Input> {
        self.gate.ask(Question::ConsoleInput, || self.line.lock().read())
    }

    /// A back end without room blocks in the end, and guest time stands still meanwhile.
    fn write(&mut self, bytes: &[u8]) -> bool {
        if self.gate.is_new_output() {
            self.line.lock().backend.write(bytes);
        }
        true
    }

    fn has_peer(&self) -> bool {
        self.gate.ask(Question::ConsolePeer, || (!self.line.lock().has_peer).then_some(false)).unwrap_or(true)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.line.lock().backend.flush()
    }
}
