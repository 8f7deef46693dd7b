//! Records trees of processes, and all the files that they run.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use afterlink_needs::needs;
use afterlink_sample::{Error, Method, RecordOptions, SampledFile, Sampler, Survey, Target};

use crate::recorder::{assert_true_paths, options};
use crate::subject::{ROUNDS, Subject, output};

fn survey(options: &RecordOptions, script: &str, subjects: &[&Subject]) -> Survey {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script, "sh"]).args(subjects.iter().map(|it| &it.program));
    Sampler::open(&Target::Children, options).unwrap().during(|| output(&mut shell)).unwrap().0
}

fn samples_in(survey: &Survey, subject: &Subject) -> u64 {
    survey.sampled(&subject.binary(), &subject.path).matched
}

/// Starts an idle parent whose child exists already, and works once standard input is closed.
fn start_server(subject: &Subject) -> Child {
    let mut command = Command::new(&subject.program);
    let mut server =
        command.args(["worker", ROUNDS]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    server
}

#[test]
#[needs(sampling)]
fn a_survey_ranks_programs_libraries_and_the_kernel() {
    let (program, library) = (Subject::build(&[]), Subject::build(&["-shared", "-fPIC"]));
    let script = "$1 direct 8000; $2 child 64000; dd if=/dev/urandom of=/dev/null bs=1M count=80";
    let survey = survey(&RecordOptions::survey(), script, &[&program, &library]);
    // A virtual machine can stall in any file, so others may rank anywhere.
    let is_ours = |file: &&SampledFile| file.is_at(&program.path) || file.is_at(&library.path);
    let [first, second] = survey.files.iter().filter(is_ours).collect::<Vec<_>>()[..] else {
        panic!("{survey:?}")
    };
    assert!(survey.files.is_sorted_by(|left, right| left.samples >= right.samples));
    assert_eq!(first.path, library.path.canonicalize().unwrap());
    assert!(second.is_at(&program.path) && !second.is_at(&library.path));
    assert!(survey.share(survey.kernel_samples) > 0.02 && survey.share(first.samples) > 0.1, "{survey:?}");
    let in_walk = library.address("walk")..library.address("walk") + 64;
    assert!(first.events(&library.binary()).samples.keys().any(|it| in_walk.contains(it)));

    fs::copy(&program.path, program.path.with_extension("new")).unwrap();
    fs::rename(program.path.with_extension("new"), &program.path).unwrap();
    assert!(!second.is_at(&program.path));
}

#[test]
#[needs(sampling)]
fn a_file_is_known_on_other_processors_than_the_one_that_mapped_it() {
    let subject = Subject::build(&[]);
    // Enough samples to fill a batch, while the first processor's ring stays nearly empty.
    let options = RecordOptions { frequency: Some(10_000), ..options(Method::Samples) };
    let survey = survey(&options, "$1 elsewhere 40000", &[&subject]);
    assert!(samples_in(&survey, &subject) > survey.samples * 9 / 10, "{survey:?}");
}

#[test]
#[needs(sampling)]
fn processes_that_end_within_a_period_are_sampled() {
    let subject = Subject::build(&[]);
    let options = RecordOptions { frequency: Some(20), ..options(Method::Traces) };
    let survey = survey(&options, "for run in $(seq 200); do $1 direct 600; done", &[&subject]);
    assert!(samples_in(&survey, &subject) >= 3, "{survey:?}");
    assert_true_paths(&subject, &survey.sampled(&subject.binary(), &subject.path));
}

#[test]
#[needs(sampling)]
fn the_existing_workers_of_several_processes_are_sampled() {
    let subjects = [Subject::build(&[]), Subject::build(&["-shared", "-fPIC"])];
    let servers = subjects.each_ref().map(start_server);
    let target = Target::Processes(servers.iter().map(Child::id).collect());
    let sampler = Sampler::open(&target, &options(Method::Traces)).unwrap();
    let (survey, _) = sampler.during(|| servers.map(|mut server| server.wait().unwrap())).unwrap();
    for subject in &subjects {
        assert_true_paths(subject, &survey.sampled(&subject.binary(), &subject.path));
    }
}

#[test]
#[needs(sampling)]
fn lost_records_are_counted() {
    let subject = Subject::build(&[]);
    let options = RecordOptions { frequency: Some(10_000), ..options(Method::Traces) };
    let sampler = Sampler::open(&Target::Children, &options).unwrap();
    let run = || output(Command::new(&subject.program).args(["direct", "60000"]));
    // Nothing reads the rings yet.
    run();
    assert!(sampler.during(run).unwrap().0.lost > 0);
}

/// A cgroup below our own, which is removed at the end.
struct Cgroup(PathBuf);

impl Cgroup {
    fn create() -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
        let root =
            ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new).into_iter().find(|it| it.exists());
        let cgroup = Self(root.unwrap().join(own).join(format!("afterlink-test-{}", std::process::id())));
        fs::create_dir(&cgroup.0).unwrap();
        cgroup
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}

#[test]
#[needs(sampling, cgroups)]
fn a_cgroup_is_sampled_with_those_who_join_it_and_nobody_else() {
    let ([early, late, outside], cgroup) = ([(); 3].map(|()| Subject::build(&[])), Cgroup::create());
    let start = |subject: &Subject| {
        Command::new(&subject.program).args(["late", "30000"]).stdin(Stdio::piped()).spawn().unwrap()
    };
    let join = |child: &Child| fs::write(cgroup.0.join("cgroup.procs"), child.id().to_string()).unwrap();
    let mut children = [&early, &late, &outside].map(start);
    join(&children[0]);
    let sampler = Sampler::open(&Target::Cgroup(cgroup.0.clone()), &options(Method::Traces)).unwrap();
    join(&children[1]);
    let survey = sampler.run(|| {
        children.iter_mut().for_each(|child| drop(child.stdin.take()));
        false
    });
    assert!(children.iter_mut().all(|child| child.wait().unwrap().success()));
    let survey = survey.unwrap();
    for subject in [&early, &late] {
        assert_true_paths(subject, &survey.sampled(&subject.binary(), &subject.path));
    }
    assert_eq!(samples_in(&survey, &outside), 0);
    let missing = Sampler::open(&Target::Cgroup(cgroup.0.join("missing")), &RecordOptions::default());
    assert!(matches!(missing, Err(Error::NoSuchCgroup(_))));
}
