"""One report can cover several commands, and loses nothing that any of them said."""

from dataclasses import fields

from lowtide.core.report.answer import Answer, combine

_NOT_LISTS = {"files", "data", "data_of_run", "forgives_failures", "omits", "status"}


def test_every_list_of_two_answers_is_kept():
    names = {each.name for each in fields(Answer)} - _NOT_LISTS
    both = combine([Answer(**{name: [mark] for name in names}) for mark in "ab"])
    assert {name: getattr(both, name) for name in names} == {name: ["a", "b"] for name in names}


def test_a_table_of_one_command_does_not_hide_the_peaks_of_another():
    both = combine([Answer(table=["releases"]), Answer()])
    assert (list(both.table), both.measurements) == ([], ["releases"])
