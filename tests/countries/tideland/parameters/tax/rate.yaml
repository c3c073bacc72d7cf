description: Tideland's flat tax rate
values:
  2000-01-01:
    value: 0.1
