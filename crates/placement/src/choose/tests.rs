use super::*;
use crate::Place;
use proptest::prelude::*;

/// Two nodes of two caches of two cores; CPU n and n + 8 are one core.
fn machine(offline: &[u32], lent: &[u32]) -> Topology {
    let is_online = |cpu: &u32| !offline.contains(cpu) && !lent.contains(cpu);
    let online = (0..16).filter(is_online).map(|number| {
        let core = number % 8;
        let siblings = [core, core + 8].into_iter().filter(is_online).collect();
        let apic_id = core * 2 + number / 8;
        (
            number,
            Cpu {
                siblings,
                cache: core / 2 * 2,
                place: Place {
                    socket: core / 4,
                    node: core / 4,
                    core,
                    apic_id,
                },
            },
        )
    });
    Topology {
        online: online.collect(),
        offline: offline.iter().copied().collect(),
        lent: lent.iter().copied().collect(),
    }
}

fn wish(request: &CpuRequest, split_cores: bool) -> Wish<'_> {
    Wish {
        request,
        split_cores,
        node: None,
        roomy_nodes: &[],
    }
}

fn told(outcome: Result<CpuList, CpuError>) -> String {
    outcome.map_or_else(|error| error.to_string(), |cpus| cpus.to_string())
}

fn answer(topology: &Topology, request: CpuRequest, split_cores: bool) -> String {
    let first = topology.lent.iter().take(1);
    let claims = Claims {
        lent: first.map(|cpu| (cpu, "db".to_owned())).collect(),
        ..Claims::default()
    };
    told(choose_cpus(topology, wish(&request, split_cores), &claims))
}

fn list(text: &str) -> CpuRequest {
    CpuRequest::List(text.parse().unwrap())
}

#[test]
fn a_count_takes_whole_cores_from_the_top() {
    let idle = machine(&[], &[]);
    assert_eq!(answer(&idle, CpuRequest::Count(1), false), "7,15");
    assert_eq!(answer(&idle, CpuRequest::Count(3), false), "6-7,14-15");
    assert_eq!(answer(&idle, CpuRequest::Count(3), true), "7,14-15");
    assert_eq!(answer(&idle, CpuRequest::Count(15), true), "1-15");
}

#[test]
fn a_count_prefers_one_cache_and_then_one_node() {
    assert_eq!(
        answer(&machine(&[], &[7, 15]), CpuRequest::Count(4), false),
        "4-5,12-13"
    );
    let busy = machine(&[], &[6, 7, 14, 15]);
    assert_eq!(answer(&busy, CpuRequest::Count(6), false), "1-3,9-11");
}

#[test]
fn a_small_core_is_not_added_to_a_large_one_that_suffices() {
    assert_eq!(
        answer(&machine(&[7], &[]), CpuRequest::Count(2), false),
        "6,14"
    );
}

#[test]
fn refusals_give_cause_and_cure() {
    let topology = machine(&[3], &[7, 15]);
    for (request, expected) in [
        (CpuRequest::Count(0), "at least 1"),
        (
            CpuRequest::Count(u32::MAX),
            "at most 11 would fit, or pass --split-cores for up to 12",
        ),
        (list("0-1"), "CPU 0: the host keeps it"),
        (list("0-15"), "every CPU"),
        (
            list("16"),
            "no such CPU, only 0-15; choose from 1-2,4-6,9-14",
        ),
        (list("3"), "CPU 3: it is offline"),
        (list("7"), "lent to guest db"),
        (list("15"), "lent to another guest"),
        (list("8"), "shares a core with CPU 0"),
        (
            list("5"),
            "CPU 5: it shares a core with CPU 13; ask for 5,13 or pass --split-cores",
        ),
    ] {
        let message = answer(&topology, request, false);
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(answer(&topology, list("5,8"), true), "5,8");
}

#[test]
fn a_count_keeps_to_its_node_or_else_goes_where_its_ram_fits() {
    let ask = |count, node, roomy_nodes| {
        let request = CpuRequest::Count(count);
        let wish = Wish {
            node,
            roomy_nodes,
            ..wish(&request, false)
        };
        told(choose_cpus(&machine(&[], &[]), wish, &Claims::default()))
    };
    assert_eq!(ask(2, Some(0), &[1]), "3,11");
    assert_eq!(ask(2, None, &[0]), "3,11");
    assert_eq!(ask(8, None, &[0]), "4-7,12-15");
    assert!(ask(8, Some(0), &[]).contains("node 0 has 6 to spare"));
}

#[test]
fn cpus_that_run_back_ends_are_not_lent() {
    let claims = Claims {
        serving: [(15, "db".into())].into(),
        ..Claims::default()
    };
    let ask = |request| {
        told(choose_cpus(
            &machine(&[], &[]),
            wish(&request, false),
            &claims,
        ))
    };
    assert_eq!(ask(CpuRequest::Count(1)), "6,14");
    assert!(ask(list("7,15")).contains("--backend-cpus of guest db"));
}

/// 1,024 CPUs: 4 sockets of 2 nodes of 8 caches of 8 cores. APIC ids leave gaps, and reach 1,791.
fn large_machine() -> Topology {
    let cpu = |number: u32| {
        let core = number % 512;
        let place = Place {
            socket: core / 128,
            node: core / 64,
            core: core % 128,
            apic_id: core / 128 * 512 + core % 128 * 2 + number / 512,
        };
        let siblings = [core, core + 512].into_iter().collect();
        (
            number,
            Cpu {
                siblings,
                cache: core / 8 * 8,
                place,
            },
        )
    };
    Topology {
        online: (0..1024).map(cpu).collect(),
        ..Topology::default()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..cokern_testing::seeded() })]

    #[test]
    fn eight_guests_on_1024_cpus_get_whole_cores_that_are_as_close_as_can_be(
        counts in prop::collection::vec(prop_oneof![1..17u32, 17..121u32], 8),
    ) {
        let (topology, mut claims) = (large_machine(), Claims::default());
        for (guest, count) in counts.into_iter().enumerate() {
            let request = CpuRequest::Count(count);
            let cpus = choose_cpus(&topology, wish(&request, false), &claims).unwrap();
            let chosen: Vec<_> = cpus.iter().map(|cpu| &topology.online[&cpu]).collect();
            prop_assert_eq!(cpus.len(), count.next_multiple_of(2) as usize);
            for cpu in &chosen {
                prop_assert!(cpu.siblings.iter().all(|sibling| cpus.contains(sibling)));
                prop_assert_eq!(cpu.place.node, chosen[0].place.node);
                prop_assert!(count > 16 || cpu.cache == chosen[0].cache);
                prop_assert!(guest > 0 || cpu.place.apic_id > 255);
            }
            for cpu in cpus.iter() {
                prop_assert!(cpu != 0 && claims.lent.insert(cpu, guest.to_string()).is_none());
            }
        }
    }
}

proptest! {
    #![proptest_config(cokern_testing::seeded())]

    #[test]
    fn a_count_is_met_with_a_valid_list_whenever_it_can_be(
        offline in prop::collection::vec(1..16u32, 0..6),
        claimed in prop::collection::btree_map(1..16u32, "db", 0..4),
        count in 1..17u32,
        split: bool,
    ) {
        let topology = machine(&offline, &[]);
        let claims = Claims { lent: claimed.clone(), ..Claims::default() };
        let choose = |request| choose_cpus(&topology, wish(&request, split), &claims);
        let is_free = |cpu| cpu != 0 && !claimed.contains_key(&cpu);
        let lendable = topology.online.iter().filter(|(number, cpu)| {
            if split { is_free(**number) } else { cpu.siblings.iter().all(is_free) }
        });
        let chosen = choose(CpuRequest::Count(count));
        prop_assert_eq!(chosen.is_ok(), lendable.count() >= count as usize);
        if let Ok(cpus) = chosen {
            prop_assert!(cpus.len() - count as usize <= usize::from(!split));
            prop_assert_eq!(choose(CpuRequest::List(cpus.clone())), Ok(cpus));
        }
    }
}
