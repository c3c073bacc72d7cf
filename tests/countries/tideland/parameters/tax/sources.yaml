description: The kinds of income that are taxed
values:
  2000-01-01:
    value: [pay]
