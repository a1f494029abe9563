//! `cokern stats`. Its JSON is a promise: add to it, and change nothing.

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use cokern_abi::cokern_usage;
use cokern_host::Exits;
use cokern_placement::format_size;
use cokern_supervisor::{Counters, Name, Reading, Reply, Request};
use serde::Serialize;

use crate::error::{Error, Result, print};
use crate::guest::{Guest, registry};
use crate::output::{print_json, print_table};
use crate::values;

/// How long a guest's kernel has to answer.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);
/// A share of the CPU takes two readings.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Options {
    /// Which guest [default: all that are running]
    name: Option<Name>,
    /// Print a JSON object, or with no NAME a list of them; with --stream, one on each line
    #[arg(long)]
    json: bool,
    /// Go on until interrupted, or until NAME ends [default: on a terminal, without --json]
    #[arg(long, overrides_with = "no_stream")]
    stream: bool,
    /// Print once
    #[arg(long)]
    no_stream: bool,
    /// The time between two reports
    #[arg(short, long, value_name = "SECONDS", default_value = "2", allow_negative_numbers = true, value_parser = values::positive_seconds)]
    interval: Duration,
}

#[derive(Serialize)]
struct View {
    name: Name,
    cpus: usize,
    memory: u64,
    /// The guest's own account. There is none of a payload, or of a kernel that does not answer.
    cpu_percent: Option<f64>,
    cpu_seconds: Option<f64>,
    memory_used: Option<u64>,
    disk_read: Option<u64>,
    disk_written: Option<u64>,
    network_received: Option<u64>,
    network_sent: Option<u64>,
    doorbells_received: Option<u64>,
    doorbells_sent: Option<u64>,
    guard: bool,
    guard_exits: Exits,
}

struct Sample {
    guest: Guest,
    exits: Exits,
    usage: Option<cokern_usage>,
}

impl Sample {
    fn take(name: &Name) -> Result<Self> {
        let guest = Guest::find(name)?;
        let Some(Counters { exits, reading }) = Self::ask(&guest)? else {
            // A supervisor leaves the exits in the record as it ends.
            let guest = Guest::find(name)?;
            let exits = guest.record.guard_exits.clone();
            return Ok(Self {
                guest,
                exits,
                usage: None,
            });
        };
        let usage = match reading {
            Reading::Given(usage) => Some(usage),
            Reading::Awaited | Reading::Unavailable => None,
        };
        Ok(Self {
            guest,
            exits,
            usage,
        })
    }

    fn ask(guest: &Guest) -> Result<Option<Counters>> {
        let Some(connection) = guest.connection() else {
            return Ok(None);
        };
        let (due, mut anew) = (Instant::now() + PATIENCE, true);
        while let Some((Reply::Counters(counters), _)) =
            guest.ask(&connection, &Request::Counters { anew })?
        {
            if !matches!(counters.reading, Reading::Awaited) || Instant::now() >= due {
                return Ok(Some(counters));
            }
            thread::sleep(POLL);
            anew = false;
        }
        Ok(None)
    }

    /// At once, so that one guest that hangs delays no other's.
    fn take_all(name: Option<&Name>) -> Result<Vec<Self>> {
        if let Some(name) = name {
            return Ok(vec![Self::take(name)?]);
        }
        let records = registry()?.list()?;
        thread::scope(|scope| {
            let running = records.iter().filter(|record| record.ending.is_none());
            let threads: Vec<_> = running
                .map(|it| scope.spawn(|| Self::take(&it.name)))
                .collect();
            (threads
                .into_iter()
                .map(|it| it.join().expect("it does not panic")))
            .filter(|sample| !sample.as_ref().is_err_and(Error::is_unknown_guest))
            .collect()
        })
    }

    fn view(&self, earlier: &[Self]) -> View {
        let (record, usage) = (&self.guest.record, self.usage);
        let earlier = earlier
            .iter()
            .find(|it| it.guest.record.name == record.name);
        let seconds = |nanoseconds| Duration::from_nanos(nanoseconds).as_secs_f64();
        let percent = |(now, then): (cokern_usage, cokern_usage)| {
            let time = now.uptime.checked_sub(then.uptime).filter(|&it| it > 0)?;
            let share = seconds(now.busy.checked_sub(then.busy)?) / seconds(time);
            // A guest counts in whole ticks, which can come to more than the time.
            Some((share.min(record.cpus.len() as f64) * 1000.0).round() / 10.0)
        };
        View {
            name: record.name.clone(),
            cpus: record.cpus.len(),
            memory: record.memory,
            cpu_percent: usage.zip(earlier.and_then(|it| it.usage)).and_then(percent),
            cpu_seconds: usage.map(|it| seconds(it.busy)),
            memory_used: usage.map(|it| record.memory.saturating_sub(it.memory_available)),
            disk_read: usage.map(|it| it.disk_read),
            disk_written: usage.map(|it| it.disk_written),
            network_received: usage.map(|it| it.network_received),
            network_sent: usage.map(|it| it.network_sent),
            doorbells_received: usage.map(|it| it.doorbells_received),
            doorbells_sent: usage.map(|it| it.doorbells_sent),
            guard: record.guard,
            guard_exits: self.exits.clone(),
        }
    }
}

pub fn stats(options: &Options) -> Result<u8> {
    let on_screen = io::stdout().is_terminal() && !options.json;
    let is_live = options.stream || (on_screen && !options.no_stream);
    let name = options.name.as_ref();
    let mut samples = Sample::take_all(name)?;
    let mut earlier = Vec::new();
    if samples.iter().any(|sample| sample.usage.is_some()) {
        thread::sleep(FIRST_INTERVAL);
        earlier = std::mem::replace(&mut samples, Sample::take_all(name)?);
    }
    loop {
        let views: Vec<_> = samples.iter().map(|sample| sample.view(&earlier)).collect();
        let is_over = name.is_some() && samples[0].guest.record.ending.is_some();
        if is_live && on_screen && !is_over {
            write!(io::stdout(), "{CLEAR_SCREEN}").map_err(Error::Output)?;
        }
        match (options.json, name) {
            (true, Some(_)) => show_json(&views[0], is_live)?,
            (true, None) => show_json(&views, is_live)?,
            (false, _) => show_table(&views)?,
        }
        if !is_live || is_over {
            return Ok(0);
        }
        thread::sleep(options.interval);
        match Sample::take_all(name) {
            Err(error) if error.is_unknown_guest() => return Ok(0),
            later => earlier = std::mem::replace(&mut samples, later?),
        }
    }
}

fn show_json(value: &impl Serialize, on_one_line: bool) -> Result<()> {
    match on_one_line {
        true => print(serde_json::to_string(value).expect("a view is plain data")),
        false => print_json(value),
    }
}

fn show_table(views: &[View]) -> Result<()> {
    let heading = [
        "NAME",
        "CPU",
        "MEMORY",
        "DISK IN / OUT",
        "NET IN / OUT",
        "DOORBELLS IN / OUT",
        "GUARD EXITS",
    ];
    let rows = [heading.map(String::from)]
        .into_iter()
        .chain(views.iter().map(row));
    print_table(&rows.collect::<Vec<_>>())
}

fn row(view: &View) -> [String; 7] {
    let pair = |one: Option<u64>, other: Option<u64>, format: fn(u64) -> String| {
        let [one, other] = [one, other].map(|it| it.map_or("-".into(), format));
        format!("{one} / {other}")
    };
    let causes: Vec<_> = (view.guard_exits.iter().filter(|&(_, &count)| count > 0))
        .map(|(cause, count)| format!("{cause} {count}"))
        .collect();
    [
        view.name.to_string(),
        (view.cpu_percent).map_or("-".into(), |percent| format!("{percent:.1}%")),
        pair(view.memory_used, Some(view.memory), format_size),
        pair(view.disk_read, view.disk_written, format_size),
        pair(view.network_received, view.network_sent, format_size),
        pair(view.doorbells_received, view.doorbells_sent, |it| {
            it.to_string()
        }),
        match (view.guard, causes.is_empty()) {
            (false, _) => "native".into(),
            (true, true) => "none".into(),
            (true, false) => causes.join(", "),
        },
    ]
}
