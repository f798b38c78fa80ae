"""The books, the budget, and the reports of what was spent."""
