//! Traces and drawings.

use std::collections::HashMap;

use goalc::lang::Instance;
use goalc::model::{Machine, draw_graph, draw_timelines, simulate};
use quick_xml::events::Event;
use serde_json::Value;

use crate::from_library;

#[test]
fn a_trace_has_a_slice_for_each_operation_and_an_arrow_for_each_message() {
    let schedule = from_library("allreduce/direct", &Instance::new().ranks(5).define("n", 100_000));
    let timeline = simulate(&schedule, &Machine::default()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    timeline.save_trace(&schedule, file.path()).unwrap();
    let trace: Value = serde_json::from_str(&std::fs::read_to_string(file.path()).unwrap()).unwrap();
    let of_phase =
        |phase: &'static str| trace["traceEvents"].as_array().unwrap().iter().filter(move |e| e["ph"] == phase);
    let nanoseconds = |time: &Value| (time.as_f64().unwrap() * 1e3).round() as u64;
    let extent = |slice: &Value| nanoseconds(&slice["ts"])..nanoseconds(&slice["ts"]) + nanoseconds(&slice["dur"]);

    assert_eq!(of_phase("X").count() as u64, schedule.totals().operations);
    let mut reached = HashMap::new();
    for slice in of_phase("X") {
        let before = reached.insert(slice["tid"].as_u64(), extent(slice).end);
        assert!(before <= Some(extent(slice).start), "{slice} overlaps the slice before");
    }
    assert_eq!(reached.into_values().max(), Some(timeline.finish()));

    assert_eq!([of_phase("s").count(), of_phase("f").count()], [20, 20]);
    for tail in of_phase("s") {
        let head = of_phase("f").find(|head| head["id"] == tail["id"]).unwrap();
        assert!(nanoseconds(&tail["ts"]) < nanoseconds(&head["ts"]) && tail["pid"] != head["pid"]);
        let time = nanoseconds(&head["ts"]);
        assert!(
            of_phase("X")
                .any(|slice| slice["tid"] == head["tid"] && (extent(slice).start..=extent(slice).end).contains(&time))
        );
    }
}

#[test]
fn a_drawing_is_xml_whatever_its_title_and_marks_the_longest_branch() {
    let schedule = from_library("bcast/binomial", &Instance::new().ranks(8));
    let timeline = simulate(&schedule, &Machine::default()).unwrap();
    let svg = draw_timelines(&[("<script>&\0", &schedule, &timeline)]).unwrap();
    let mut reader = quick_xml::Reader::from_str(&svg);
    while reader.read_event().unwrap() != Event::Eof {}
    assert!(svg.contains("&lt;script&gt;&amp; :"));
    assert_eq!(svg.matches("<line class=\"message\"").count(), 7);
    assert_eq!(svg.matches("<line class=\"critical\"").count(), 3);

    let other = from_library("bcast/binomial", &Instance::new().ranks(9));
    assert!(draw_timelines(&[("", &other, &timeline)]).is_err());
}

#[test]
fn a_graph_shows_dependencies_and_messages() {
    insta::assert_snapshot!(draw_graph(&from_library("scan/chain", &Instance::new().ranks(3))).unwrap());
}

#[test]
fn pictures_show_regions_as_they_are_written() {
    let schedule = from_library("tensor/transpose", &Instance::new().ranks(2).define("rows", 6));
    let timeline = simulate(&schedule, &Machine::default()).unwrap();
    for picture in [draw_graph(&schedule), draw_timelines(&[("", &schedule, &timeline)])] {
        assert!(picture.unwrap().contains("recv permute(dst[0..3, 3..6], 1, 0) from 1"));
    }
}
