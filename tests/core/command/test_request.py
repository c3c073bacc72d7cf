"""Options are checked against each other, and against the machine."""

from support import MIB, case, failing


def test_a_path_is_not_taken_for_a_variable(project):
    project.settings('[tool.lowtide.batches.b]\npaths = ["old"]')
    project.write("old/a.yaml", [case()])
    project.write("new/a.yaml", [failing()])
    project.call("run -i salary new/a.yaml").refused("-i took the path new/a.yaml")
    project.call("run -o tax new").refused("-o took the path new")
    assert "-o names taxx, which is no variable" in project.call("run -o taxx").exited(0).text


def test_the_default_budget_leaves_the_reserve(project):
    project.write("a.yaml", [case()])
    run = project.call("run a.yaml --reserve 2GiB").exited(0).run
    assert run["budget_bytes"] < run["machine"]["available_bytes"] - 2048 * MIB
    project.call("run a.yaml --reserve 9000GiB").refused("--reserve")


def test_a_replay_takes_the_options_that_it_can_and_refuses_the_others(project):
    project.write("a.yaml", [case()])
    project.call("run a.yaml --out old").exited(0)
    run = project.call("reproduce --from old --runner ubuntu-slim --out new").exited(0).run
    assert run["headroom_bytes"] == 5 * 10**9 - run["peak_bytes"]
    project.call("reproduce --from old -n other").refused("--name-filter has no effect")
    project.call("reproduce -c tideland -- true").refused("--country-package has no effect")
