//! QMP's commands. Those that act on the machine do so through the human monitor's.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{crlf, human};
use crate::commands::{self, QEMU_VERSION, Session};
use crate::machine::{Config, Status};

pub const NEGOTIATION: &str = "qmp_capabilities";

type Run = fn(&Session, &Arguments) -> Result<Value>;

/// Each with the names of its arguments.
pub const COMMANDS: &[(&str, &[&str], Run)] = &[
    (NEGOTIATION, &["enable"], negotiate),
    ("stop", &[], |session, _| act(session, &["stop"])),
    ("cont", &[], |session, _| act(session, &["cont"])),
    ("quit", &[], |session, _| act(session, &["quit"])),
    ("system_reset", &[], |session, _| act(session, &["system_reset"])),
    ("system_powerdown", &[], |session, _| act(session, &["system_powerdown"])),
    ("human-monitor-command", &["command-line", "cpu-index"], human_command),
    ("memsave", &["val", "size", "filename", "cpu-index"], |session, arguments| save(session, arguments, "memsave")),
    ("pmemsave", &["val", "size", "filename"], |session, arguments| save(session, arguments, "pmemsave")),
    ("dump-guest-memory", &["paging", "protocol", "format", "detach"], dump),
    ("ringbuf-read", &["device", "size", "format"], read_ring),
    ("query-status", &[], |session, _| Ok(status(session.control.status()))),
    ("query-version", &[], |_, _| Ok(version())),
    ("query-commands", &[], |_, _| Ok(COMMANDS.iter().map(|(name, ..)| json!({"name": name})).collect())),
    ("query-target", &[], |_, _| Ok(json!({"arch": "riscv64"}))),
    ("query-kvm", &[], |_, _| Ok(json!({"enabled": false, "present": false}))),
    ("query-machines", &[], |_, _| Ok(machines())),
    ("query-name", &[], |session, _| {
        query(session, |c| c.name.as_ref().map_or(json!({}), |name| json!({"name": name})))
    }),
    ("query-uuid", &[], |session, _| query(session, |config| json!({"UUID": commands::uuid(config)}))),
    ("query-memory-size-summary", &[], |session, _| query(session, |config| json!({"base-memory": config.memory}))),
    ("query-cpus-fast", &[], |session, _| query(session, |config| (0..config.harts).map(cpu).collect())),
    ("query-chardev", &[], chardevs),
];

pub struct Arguments(pub Map<String, Value>);

impl Arguments {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.0.get(key).map(T::deserialize).transpose();
        value.with_context(|| format!("Invalid parameter type for '{key}'"))
    }

    fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.with_context(|| format!("Parameter '{key}' is missing"))
    }

    /// A session on the hart that `cpu-index` names.
    fn session(&self, session: &Session) -> Result<Session> {
        let mut session = session.clone();
        if let Some(index) = self.get::<u64>("cpu-index")? {
            session.run(&["cpu", &index.to_string()])?;
        }
        Ok(session)
    }
}

pub fn version() -> Value {
    let [major, minor, micro] = QEMU_VERSION;
    json!({"qemu": {"major": major, "minor": minor, "micro": micro}, "package": commands::VERSION})
}

fn negotiate(_: &Session, arguments: &Arguments) -> Result<Value> {
    let wanted = arguments.get::<Vec<String>>("enable")?.unwrap_or_default();
    ensure!(wanted.is_empty(), "Capability {} not available", wanted.join(", "));
    Ok(json!({}))
}

fn act(session: &Session, words: &[&str]) -> Result<Value> {
    session.clone().run(words).map(|_| json!({}))
}

fn query(session: &Session, read: impl FnOnce(&Config) -> Value) -> Result<Value> {
    Ok(session.control.with(|machine| read(machine.config()))?)
}

fn human_command(session: &Session, arguments: &Arguments) -> Result<Value> {
    Ok(crlf(&human::answer(&mut arguments.session(session)?, &arguments.require::<String>("command-line")?)).into())
}

fn save(session: &Session, arguments: &Arguments, command: &str) -> Result<Value> {
    // Older clients send an address in the upper half as a negative number.
    let address = arguments.require::<i128>("val")? as u64;
    let (size, file) = (arguments.require::<u64>("size")?, arguments.require::<String>("filename")?);
    arguments.session(session)?.run(&[command, &address.to_string(), &size.to_string(), &file]).map(|_| json!({}))
}

fn dump(session: &Session, arguments: &Arguments) -> Result<Value> {
    ensure!(!arguments.require::<bool>("paging")?, "paging is not supported; the dump has physical addresses");
    ensure!(arguments.get::<bool>("detach")? != Some(true), "detach is not supported");
    ensure!(arguments.get::<String>("format")?.is_none_or(|format| format == "elf"), "the only format is elf");
    let protocol = arguments.require::<String>("protocol")?;
    act(session, &["dump-guest-memory", protocol.strip_prefix("file:").context("the only protocol is file:")?])
}

fn read_ring(session: &Session, arguments: &Arguments) -> Result<Value> {
    let format = arguments.get::<String>("format")?.unwrap_or("utf8".into());
    ensure!(format == "utf8" || format == "base64", "the formats are utf8 and base64");
    let (id, size) = (arguments.require::<String>("device")?, arguments.require("size")?);
    let bytes = session.control.with(|machine| machine.board().chardevs.read_ring(&id, size))??;
    Ok(if format == "utf8" { String::from_utf8_lossy(&bytes).into() } else { BASE64_STANDARD.encode(bytes).into() })
}

fn status(status: Status) -> Value {
    json!({"status": commands::status_name(status), "running": status == Status::Running})
}

fn machines() -> Value {
    json!([{
        "name": "virt", "is-default": true, "cpu-max": Config::HARTS.end(), "hotpluggable-cpus": false,
        "numa-mem-supported": false, "deprecated": false, "acpi": false,
    }])
}

fn cpu(hart: usize) -> Value {
    json!({
        "cpu-index": hart, "thread-id": commands::thread_id(hart), "target": "riscv64", "props": {"core-id": hart},
        "qom-path": format!("/machine/soc0/harts[{hart}]"),
    })
}

fn chardevs(session: &Session, _: &Arguments) -> Result<Value> {
    let summaries = session.control.with(|machine| machine.board().chardevs.summaries())?.into_iter();
    Ok(summaries.map(|it| json!({"label": it.id, "filename": it.name, "frontend-open": it.is_used})).collect())
}
