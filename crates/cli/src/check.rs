//! `cokern check`.

use cokern_check::{Report, Status, Use};
use cokern_kernels::Prefix;

use crate::error::{Result, print};
use crate::output::{Json, print_json};

const CANNOT_RUN_GUESTS: u8 = 1;
const TRUST: &str = "Without --guard, a guest's kernel is as trusted as the host's: it can write to \
                     any memory, or reset the machine.";

pub fn check(options: &Json) -> Result<u8> {
    let report = Report::of_this_machine(&Prefix::of_running_program()?);
    match options.json {
        true => print_json(&report)?,
        false => show(&report)?,
    }
    Ok(if report.guests { 0 } else { CANNOT_RUN_GUESTS })
}

fn show(report: &Report) -> Result<()> {
    let verdict = |is_possible| if is_possible { "yes" } else { "no" };
    for (heading, needed_for) in [
        (format!("Guests: {}", verdict(report.guests)), Use::Guests),
        (format!("The guard: {}", verdict(report.guard)), Use::Guard),
        (format!("PCI lending: {}", verdict(report.pci)), Use::Pci),
        ("Optional:".into(), Use::Extras),
    ] {
        print(heading)?;
        for finding in (report.checks.iter()).filter(|it| it.needed_for == needed_for) {
            let status = match finding.status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Missing => "MISSING",
            };
            print(format_args!(
                "  {status:8} {:13} {}",
                finding.name, finding.detail
            ))?;
            (finding.cure.iter())
                .try_for_each(|cure| print(format_args!("{:25}cure: {cure}", "")))?;
        }
    }
    print(format_args!("\n{TRUST}"))
}
