use super::*;
use crate::State;

fn alive() -> Process {
    Process::with_id(std::process::id()).unwrap()
}

fn dead() -> Process {
    let mut child = std::process::Command::new("true").spawn().unwrap();
    let process = Process::with_id(child.id()).unwrap();
    child.wait().unwrap();
    process
}

fn record(name: &str, supervisor: Process, owner: Option<Process>) -> Record {
    Record {
        supervisor,
        owner,
        ..Record::sample(name)
    }
}

fn claim(registry: &Registry, record: &Record) -> Result<Folder, RegistryError> {
    registry.claim(&mut record.clone(), None)
}

fn registry() -> (tempfile::TempDir, Registry) {
    let scratch = tempfile::tempdir().unwrap();
    let registry = Registry(scratch.path().join("cokern"));
    (scratch, registry)
}

#[test]
fn records_are_checked_against_their_processes() {
    let (_scratch, registry) = registry();
    let leaving = Record {
        ending: Some(Ending::killed("killed")),
        ..record("leaving", alive(), None)
    };
    claim(&registry, &leaving).unwrap();
    claim(&registry, &record("orphan", dead(), None)).unwrap();
    let abandoned = claim(&registry, &record("abandoned", dead(), Some(dead()))).unwrap();

    let list = registry.list().unwrap();
    let found: Vec<_> = list
        .iter()
        .map(|record| (record.name.as_str(), record.state()))
        .collect();
    assert_eq!(
        found,
        [("leaving", State::Running), ("orphan", State::Crashed)]
    );
    assert!(!abandoned.0.exists());
}

#[test]
fn a_name_is_held_until_its_own_guest_is_removed() {
    let (_scratch, registry) = registry();
    let guest = record("a", alive(), None);
    claim(&registry, &guest).unwrap();
    registry.remove(&guest.name, dead()).unwrap();
    assert!(matches!(
        claim(&registry, &guest),
        Err(RegistryError::Taken(_))
    ));
    registry.remove(&guest.name, alive()).unwrap();
    assert!(matches!(
        registry.get(&guest.name),
        Err(RegistryError::Unknown(_))
    ));
}

#[test]
fn a_folder_with_no_record_holds_no_name() {
    let (_scratch, registry) = registry();
    let guest = record("a", alive(), None);
    let folder = claim(&registry, &guest).unwrap();
    fs::write(folder.log(), "left over").unwrap();
    fs::remove_file(folder.state()).unwrap();
    claim(&registry, &guest).unwrap();
    assert_eq!(fs::read(folder.log()).unwrap(), b"");
}

#[test]
fn only_a_guest_that_has_ended_is_succeeded() {
    let (_scratch, registry) = registry();
    for (name, supervisor, has_ended) in [("a", alive(), false), ("b", dead(), true)] {
        let folder = claim(&registry, &record(name, supervisor, None)).unwrap();
        fs::write(folder.log(), "earlier").unwrap();
        let mut next = record(name, alive(), Some(alive()));
        assert!(registry.claim(&mut next, Some(dead())).is_err());
        assert_eq!(
            registry.claim(&mut next, Some(supervisor)).is_ok(),
            has_ended
        );
        assert_eq!(next.restarts, u32::from(has_ended));
        assert_eq!(fs::read(folder.log()).unwrap(), b"earlier");
    }
}

#[test]
fn a_later_version_is_not_misread() {
    let (_scratch, registry) = registry();
    let folder = claim(&registry, &record("a", alive(), None)).unwrap();
    fs::write(folder.state(), r#"{"version": 2}"#).unwrap();
    assert!(matches!(
        registry.list(),
        Err(RegistryError::Version(_, 2, 1))
    ));
}
