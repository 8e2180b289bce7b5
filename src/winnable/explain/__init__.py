"""Why a model says what it says, and what that means for whom to treat."""
