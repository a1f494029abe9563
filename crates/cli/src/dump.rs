//! `cokern dump`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cokern_progress::Step;
use cokern_supervisor::{Name, Reply, Request};
use tempfile::NamedTempFile;

use crate::error::{Error, Result, report};
use crate::guest::Guest;
use crate::signals::hold_signals;

#[derive(clap::Args)]
pub struct Options {
    /// A guest that is running, or that crashed with --keep-crashed
    name: Name,
    /// Where the core goes. Only its owner can read it
    file: PathBuf,
}

/// It takes the place of `path` only once it is whole.
fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    if path == "-" || path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a plain file"));
    }
    let path = std::path::absolute(path)?;
    NamedTempFile::with_prefix_in(".cokern-dump-", path.parent().unwrap_or(&path))
}

pub fn dump(Options { name, file }: &Options) -> Result<u8> {
    let refusal = |why: &dyn ToString| Error::Dump(name.clone(), why.to_string());
    let gone = || {
        refusal(&"it has ended, and its RAM is back with the host; start it with --keep-crashed")
    };
    let unwritable = |cause: io::Error| {
        refusal(&format!(
            "cannot write {file:?}: {cause}; name another file"
        ))
    };
    let guest = Guest::find(name)?;
    if guest.record.payload.is_some() {
        return Err(Error::IsPayload(name.clone(), "dump"));
    }
    let connection = guest.connection().ok_or_else(gone)?;
    let (kernel, extents, ram) = match guest.ask(&connection, &Request::Dump)? {
        Some((Reply::Dump { kernel, extents }, Some(ram))) => (kernel, extents, File::from(ram)),
        Some((Reply::Refused(why), _)) => return Err(refusal(&why)),
        _ => return Err(gone()),
    };

    // A signal takes its course once the draft is gone.
    let signals = hold_signals()?;
    let draft = draft_of(file).map_err(unwritable)?;
    let step = Step::of_bytes(format!("dumping {name}"), guest.record.memory);
    let progress = |done| {
        step.set_done(done);
        !signals.is_pending()
    };
    let has_note = cokern_dump::write_core(&ram, &extents, &kernel, draft.as_file(), progress)
        .map_err(|error| refusal(&error))?;
    draft.as_file().sync_data().map_err(unwritable)?;
    draft.persist(file).map_err(|it| unwritable(it.error))?;
    drop(step);
    if !has_note {
        report(
            &"the core has no VMCOREINFO, which debuggers need: its kernel has not made one yet, or lacks CONFIG_CRASH_DUMP",
        );
    }
    Ok(0)
}
