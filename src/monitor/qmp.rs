//! The QEMU Machine Protocol: the greeting, the negotiation, requests and events.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::framing::{self, Splitter};
use super::qmp_commands::{self, Arguments, COMMANDS, NEGOTIATION};
use super::{Dialogue, Link};
use crate::chardev::{self, Input};
use crate::commands::Session;
use crate::host::quit;
use crate::machine::Event;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CommandNotFound(String);

pub struct Qmp {
    /// Each command gets a copy.
    session: Session,
    pretty: bool,
    splitter: Splitter,
    has_negotiated: bool,
}

impl Qmp {
    pub fn new(session: Session, pretty: bool) -> Self {
        Self { session, pretty, splitter: Splitter::default(), has_negotiated: false }
    }

    fn answer(&mut self, request: Result<Value, String>, link: &mut Link) {
        // What happened before the request is not news to a client that is only now negotiating.
        self.report_all(link);
        let id = request.as_ref().ok().and_then(|request| request.get("id").cloned());
        let mut response = match request.map_err(anyhow::Error::msg).and_then(|request| self.execute(request, link)) {
            Ok(value) => json!({"return": value}),
            Err(error) => {
                let class = if error.is::<CommandNotFound>() { "CommandNotFound" } else { "GenericError" };
                json!({"error": {"class": class, "desc": format!("{error:#}")}})
            }
        };
        if let Some(id) = id {
            response["id"] = id;
        }
        self.report_all(link);
        self.send(&response, link);
        link.flush();
    }

    fn execute(&mut self, request: Value, link: &mut Link) -> Result<Value> {
        let Value::Object(mut request) = request else { bail!("QMP input must be a JSON object") };
        if let Some(key) = request.keys().find(|key| !["execute", "arguments", "id"].contains(&key.as_str())) {
            bail!("QMP input member '{key}' is unexpected");
        }
        let name = request.remove("execute").context("QMP input lacks member 'execute'")?;
        let name = name.as_str().context("QMP input member 'execute' must be a string")?;
        let Value::Object(arguments) = request.remove("arguments").unwrap_or(json!({})) else {
            bail!("QMP input member 'arguments' must be an object");
        };
        let not_found = |text: &str| CommandNotFound(text.into());
        match (self.has_negotiated, name == NEGOTIATION) {
            (false, false) => bail!(not_found("Expecting capabilities negotiation with 'qmp_capabilities'")),
            (true, true) => bail!(not_found("Capabilities negotiation is already complete, command ignored")),
            _ => {}
        }
        let command = COMMANDS.iter().find(|(known, ..)| *known == name);
        let (_, keys, run) = command.ok_or_else(|| not_found(&format!("The command {name} has not been found")))?;
        for key in arguments.keys() {
            ensure!(keys.contains(&key.as_str()), "Parameter '{key}' is unexpected");
        }
        let result = run(&self.session, &Arguments(arguments))?;
        self.has_negotiated = true;
        if name == "system_powerdown" {
            self.send_event("POWERDOWN", None, SystemTime::now(), link);
        }
        Ok(result)
    }

    fn report_all(&mut self, link: &mut Link) {
        while let Ok((event, time)) = link.events.try_recv() {
            self.report(event, time, link);
        }
    }

    fn send_event(&self, name: &str, data: Option<Value>, time: SystemTime, link: &mut Link) {
        let time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mut event =
            json!({"event": name, "timestamp": {"seconds": time.as_secs(), "microseconds": time.subsec_micros()}});
        if let Some(data) = data {
            event["data"] = data;
        }
        self.send(&event, link);
    }

    fn send(&self, message: &Value, link: &mut Link) {
        link.print(&framing::format(message, self.pretty));
    }
}

impl Dialogue for Qmp {
    fn hear(&mut self, event: chardev::Event, link: &mut Link) {
        match event {
            chardev::Event::Opened => {
                self.send(&json!({"QMP": {"version": qmp_commands::version(), "capabilities": []}}), link)
            }
            chardev::Event::Closed => *self = Self::new(self.session.clone(), self.pretty),
            chardev::Event::Input(Input::Byte(byte)) => {
                if let Some(request) = self.splitter.push(byte) {
                    self.answer(request, link);
                }
            }
            chardev::Event::Input(Input::Break) | chardev::Event::Focused => {}
        }
    }

    fn report(&mut self, event: Event, time: SystemTime, link: &mut Link) {
        let cause = |by_guest, is_reset| {
            let reason = match (by_guest, is_reset) {
                (true, true) => "guest-reset",
                (true, false) => "guest-shutdown",
                (false, true) => "host-qmp-system-reset",
                (false, false) if quit::is_by_signal() => "host-signal",
                (false, false) => "host-qmp-quit",
            };
            Some(json!({"guest": by_guest, "reason": reason}))
        };
        let (name, data) = match event {
            Event::Paused(_) => ("STOP", None),
            Event::Resumed => ("RESUME", None),
            Event::Reset { by_guest } => ("RESET", cause(by_guest, true)),
            Event::Shutdown { by_guest, for_reset } => ("SHUTDOWN", cause(by_guest, for_reset)),
            Event::Ended(_) => return,
        };
        if self.has_negotiated {
            self.send_event(name, data, time, link);
        }
    }
}
