//! The table of results.

use bytesize::ByteSize;

use crate::case::{Case, Goal, Timings};
use crate::lab::Usage;

pub(crate) fn heading() -> String {
    columns(["row", "retain", "memory", "peer", "memory", "speed-up", "goal"].map(str::to_owned))
}

pub(crate) fn note(case: &Case, note: &str) -> String {
    format!("{:<26} {note}", case.name)
}

pub(crate) fn row(case: &Case, timings: &Timings) -> String {
    let cells =
        |usage: Usage| [format!("{:.3} s", usage.seconds), ByteSize(usage.peak_bytes).display().si().to_string()];
    let [time, memory] = cells(timings.ours);
    let [peer_time, peer_memory] = timings.peer.map(cells).unwrap_or_default();
    let speed_up = timings.peer.map(|peer| peer.seconds / timings.ours.seconds);
    let goals: Vec<_> =
        case.goals.iter().map(|&goal| verdict(goal, timings.ours, speed_up.unwrap_or(f64::NAN))).collect();
    let speed_up = speed_up.map(|ratio| format!("{ratio:.2}x")).unwrap_or_default();
    columns([case.name.clone(), time, memory, peer_time, peer_memory, speed_up, goals.join(", ")])
}

fn verdict(goal: Goal, ours: Usage, speed_up: f64) -> String {
    let (text, met) = match goal {
        Goal::Faster(times) => (format!("{times}x"), speed_up >= times),
        Goal::Within(times) => (format!("{:.1} times as long, of {times}", 1.0 / speed_up), 1.0 / speed_up <= times),
        Goal::Seconds(limit) => (format!("{limit} s"), ours.seconds <= limit),
        Goal::Megabytes(limit) => (format!("{limit} MB"), ours.peak_bytes <= ByteSize::mb(limit).0),
    };
    format!("{text}: {}", if met { "met" } else { "MISSED" })
}

fn columns([name, time, memory, peer_time, peer_memory, speed_up, goals]: [String; 7]) -> String {
    let line = format!("{name:<26} {time:>10} {memory:>9} {peer_time:>10} {peer_memory:>9} {speed_up:>9}  {goals}");
    line.trim_end().to_owned()
}
