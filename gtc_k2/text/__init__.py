"""Where text enters: its Unicode form, its words and its markup."""
