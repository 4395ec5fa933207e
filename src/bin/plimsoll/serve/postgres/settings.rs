//! Postgres's own settings, which drivers set and read. All others are the library's.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::tz::{Offset, TimeZone};
use pgwire::messages::startup::ParameterStatus;
use plimsoll::Statement;

use super::connection::Connection;
use super::fault::{Fault, Result, code, without_nul};
use super::tokens::{Reader, backticked};
use super::wire::WRITE_TIMEOUT;

/// Clients choose their catalog queries by the number in front.
pub const SERVER_VERSION: &str = concat!("16.0 (plimsoll ", env!("CARGO_PKG_VERSION"), ")");

const ZONE_KEY: &str = "table.local-time-zone";

pub struct Setting {
    pub name: &'static str,
    default: &'static str,
    meaning: Meaning,
    /// Whether the client is told its value at the start, and whenever it changes.
    is_reported: bool,
}

enum Meaning {
    /// It is remembered, and has no effect.
    Label,
    /// It keeps its value. A SET may give that, or start with one of these, which come to the same.
    Fixed(&'static [&'static str]),
    TimeZone,
    SearchPath,
    WriteTimeout,
    ReadOnly,
}

const fn reported(name: &'static str, default: &'static str, meaning: Meaning) -> Setting {
    Setting { name, default, meaning, is_reported: true }
}

const fn unreported(name: &'static str, default: &'static str, meaning: Meaning) -> Setting {
    Setting { name, default, meaning, is_reported: false }
}

pub const SETTINGS: &[Setting] = &[
    reported("application_name", "", Meaning::Label),
    unreported("bytea_output", "hex", Meaning::Fixed(&[])),
    reported(
        "client_encoding",
        "UTF8",
        Meaning::Fixed(&["utf-8", "'utf-8'", "unicode", "sql_ascii"]),
    ),
    unreported("client_min_messages", "notice", Meaning::Label),
    reported("DateStyle", "ISO, MDY", Meaning::Fixed(&["iso"])),
    unreported("extra_float_digits", "1", Meaning::Label),
    reported("integer_datetimes", "on", Meaning::Fixed(&[])),
    reported("IntervalStyle", "postgres", Meaning::Fixed(&[])),
    unreported("max_identifier_length", "1024", Meaning::Fixed(&[])),
    unreported("search_path", "", Meaning::SearchPath),
    reported("server_encoding", "UTF8", Meaning::Fixed(&[])),
    reported("server_version", SERVER_VERSION, Meaning::Fixed(&[])),
    unreported("server_version_num", "160000", Meaning::Fixed(&[])),
    reported("standard_conforming_strings", "on", Meaning::Fixed(&[])),
    unreported("statement_timeout", "0", Meaning::Fixed(&[])),
    unreported("tcp_user_timeout", "0", Meaning::WriteTimeout),
    reported("TimeZone", "", Meaning::TimeZone),
    unreported("transaction_isolation", "read committed", Meaning::Fixed(&[])),
    unreported("transaction_read_only", "", Meaning::ReadOnly),
];

pub fn find(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name))
}

pub enum SettingCommand {
    Set(&'static Setting, String),
    Reset(&'static Setting),
    ResetAll,
    Show(&'static Setting),
}

/// None unless the statement is about one of Postgres's settings.
pub fn parse(mut reader: Reader) -> Result<Option<SettingCommand>> {
    if reader.eat("RESET ALL") {
        return Ok(reader.is_at_end().then_some(SettingCommand::ResetAll));
    }
    if reader.eat("RESET") {
        let name = setting(&mut reader);
        return Ok(if reader.is_at_end() { name.map(SettingCommand::Reset) } else { None });
    }
    if reader.eat("SHOW") {
        let name = setting(&mut reader);
        return Ok(if reader.is_at_end() { name.map(SettingCommand::Show) } else { None });
    }
    if reader.eat("SET LOCAL") {
        return Err(Fault::unsupported("a setting lasts for the session").hint("leave out LOCAL"));
    }
    if !reader.eat_any(&["SET SESSION", "SET"]) {
        return Ok(None);
    }
    let Some(setting) = setting(&mut reader) else { return Ok(None) };
    reader.eat_any(&["TO", "="]);
    if reader.eat_any(&["DEFAULT", "LOCAL"]) {
        return Ok(Some(SettingCommand::Reset(setting)));
    }
    let value = reader.0.iter().map(|token| token.value()).collect();
    Ok(Some(SettingCommand::Set(setting, value)))
}

fn setting(reader: &mut Reader) -> Option<&'static Setting> {
    if reader.eat("TIME ZONE") {
        find("TimeZone")
    } else if reader.eat("TRANSACTION ISOLATION LEVEL") {
        find("transaction_isolation")
    } else {
        find(&reader.name()?)
    }
}

pub struct Settings {
    /// What the client gave as it connected, to which a RESET returns.
    startup: BTreeMap<String, String>,
    values: HashMap<&'static str, String>,
    /// What the client has last been told.
    reported: HashMap<&'static str, String>,
    /// That of the session, in which a TIMESTAMP_LTZ is shown.
    pub zone: TimeZone,
}

impl Settings {
    pub fn new(mut startup: BTreeMap<String, String>) -> Settings {
        // These are flags for a server process, such as `-c name=value --name=value`.
        for flag in startup.remove("options").unwrap_or_default().split_whitespace() {
            let flag = flag.strip_prefix("-c").or(flag.strip_prefix("--")).unwrap_or(flag);
            if let Some((name, value)) = flag.split_once('=') {
                startup.insert(name.to_owned(), value.to_owned());
            }
        }
        Settings { startup, values: HashMap::new(), reported: HashMap::new(), zone: TimeZone::UTC }
    }

    pub fn user(&self) -> &str {
        self.startup.get("user").map_or("", String::as_str)
    }
}

impl Connection<'_> {
    /// Gives a new session what the client asked for as it connected.
    pub fn apply_startup_settings(&mut self) -> Result<()> {
        self.settings.values.clear();
        self.wire.set_write_timeout(WRITE_TIMEOUT)?;
        let mut startup = self.settings.startup.clone();
        startup.remove("user");
        // Clients send a name whether or not their user chose one, so an unknown one is no error.
        if let Some(name) = startup.remove("database")
            && self.run_quietly(&format!("USE {}", backticked(&name))).is_err()
        {
            let _ = self.run_quietly(&format!("USE CATALOG {}", backticked(&name)));
        }
        for (name, value) in &startup {
            match find(name) {
                Some(setting) => self.set(setting, value)?,
                None => _ = self.session.set(name, value)?,
            }
        }
        Ok(())
    }

    fn run_quietly(&mut self, sql: &str) -> Result<()> {
        for statement in Statement::parse_all("SQL", sql)? {
            self.session.execute(&statement)?;
        }
        Ok(())
    }

    pub fn show(&self, setting: &Setting) -> String {
        match setting.meaning {
            Meaning::TimeZone => with_opposite_sign(&self.session.time_zone()),
            Meaning::SearchPath => self.session.current_database().1.to_owned(),
            Meaning::ReadOnly if self.transaction.is_read_only() => "on".to_owned(),
            Meaning::ReadOnly => "off".to_owned(),
            _ => self
                .settings
                .values
                .get(setting.name)
                .map_or(setting.default, String::as_str)
                .to_owned(),
        }
    }

    pub fn set(&mut self, setting: &'static Setting, value: &str) -> Result<()> {
        let invalid = |expected: &str| {
            Fault::new(code::INVALID_VALUE, format!("{} can only be {expected}", setting.name))
        };
        match setting.meaning {
            // Postgres cuts these short too.
            Meaning::Label => {
                _ = self.settings.values.insert(setting.name, value.chars().take(63).collect())
            }
            Meaning::Fixed(alike) => {
                let value = value.to_lowercase();
                if !value.eq_ignore_ascii_case(setting.default)
                    && !alike.iter().any(|start| value.starts_with(start))
                {
                    return Err(invalid(setting.default));
                }
            }
            Meaning::TimeZone => {
                let zone = match value.parse::<i8>() {
                    Ok(hours) => format!("{hours:+03}:00"),
                    Err(_) => with_opposite_sign(value),
                };
                self.session.set(ZONE_KEY, &zone)?;
            }
            // As in Postgres, names that do not exist are passed over.
            Meaning::SearchPath => {
                for name in value.split(',') {
                    let name = backticked(name.trim().trim_matches('"'));
                    if self.run_quietly(&format!("USE {name}")).is_ok() {
                        break;
                    }
                }
            }
            Meaning::WriteTimeout => {
                let timeout = match value.parse().map(Duration::from_millis) {
                    Ok(Duration::ZERO) => WRITE_TIMEOUT,
                    Ok(timeout) if timeout <= WRITE_TIMEOUT => timeout,
                    _ => return Err(invalid(&format!("0 to {} ms", WRITE_TIMEOUT.as_millis()))),
                };
                self.wire.set_write_timeout(timeout)?;
                self.settings.values.insert(setting.name, value.to_owned());
            }
            Meaning::ReadOnly => return Err(invalid("changed by SET TRANSACTION")),
        }
        Ok(())
    }

    pub fn reset(&mut self, setting: &'static Setting) -> Result<()> {
        let mut startup = self.settings.startup.iter();
        if let Some((_, value)) = startup.find(|(name, _)| name.eq_ignore_ascii_case(setting.name))
        {
            return self.set(setting, &value.clone());
        }
        let new_session = self.shared.server.engine.session();
        match setting.meaning {
            Meaning::TimeZone => _ = self.session.set(ZONE_KEY, &new_session.time_zone())?,
            Meaning::SearchPath => {
                let connected_to = self.settings.startup.get("database").map_or("", String::as_str);
                self.set(setting, &format!("{connected_to},{}", new_session.current_database().1))?;
            }
            Meaning::ReadOnly => {}
            _ => self.set(setting, setting.default)?,
        }
        Ok(())
    }

    /// To be called after whatever may have changed a setting, here or in the library.
    pub fn report_settings(&mut self) -> Result<()> {
        self.settings.zone = find_zone(&self.session.time_zone()).unwrap_or(TimeZone::UTC);
        for setting in SETTINGS.iter().filter(|setting| setting.is_reported) {
            let value = self.show(setting);
            if self.settings.reported.get(setting.name) != Some(&value) {
                self.wire
                    .send(&ParameterStatus::new(setting.name.to_owned(), without_nul(&value)))?;
                self.settings.reported.insert(setting.name, value);
            }
        }
        Ok(())
    }
}

/// The `+02:00` of a zone that is only an offset, with or without `GMT` or `UTC` before it.
fn offset_part(zone: &str) -> Option<&str> {
    let offset = zone.strip_prefix("GMT").or(zone.strip_prefix("UTC")).unwrap_or(zone);
    offset.starts_with(['+', '-']).then_some(offset)
}

/// In the name of a zone, Postgres counts hours to the west, as POSIX does, and Flink to the east.
fn with_opposite_sign(zone: &str) -> String {
    match offset_part(zone).map(|offset| offset.split_at(1)) {
        Some((_, "00:00")) => "UTC".to_owned(),
        Some(("+", amount)) => format!("GMT-{amount}"),
        Some((_, amount)) => format!("GMT+{amount}"),
        None => zone.to_owned(),
    }
}

fn find_zone(name: &str) -> Option<TimeZone> {
    let Some(offset) = offset_part(name) else { return TimeZone::get(name).ok() };
    let (hours, minutes) = offset[1..].split_once(':')?;
    let seconds = hours.parse::<i32>().ok()? * 3600 + minutes.parse::<i32>().ok()? * 60;
    let seconds = if offset.starts_with('-') { -seconds } else { seconds };
    Offset::from_seconds(seconds).ok().map(TimeZone::fixed)
}
