"""What every command is built on. The core imports no check, no tool and no selection."""
