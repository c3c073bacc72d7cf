from lowtide.cli import console

console()
