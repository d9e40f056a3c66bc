"""A story, run on a trainee."""

from dataclasses import dataclass, replace

from ..checks.bench import Where
from ..checks.comparison import Finding
from .profile import Profile, allowed
from .referee import Referee
from .story import Event, Story
from .trainee import Trainee


class Performance:
    """`story` holds the events so far, and ends with the one in which something went wrong."""

    def __init__(self, trainee: Trainee, profile: Profile, story: Story) -> None:
        self.story = replace(story, events=())
        names = [member.name for member in story.members]
        self.referee = Referee(trainee, story.model, profile.keys, story.start(), names)
        for event in story.events:
            self._play(event)

    @property
    def finding(self) -> Finding:
        """For one that has failed."""
        assert self.referee.finding
        return self.referee.finding

    def play(self, *events: Event) -> None:
        for event in events:
            self._play(self.story.then(event).events[-1])

    def _play(self, event: Event) -> None:
        times = 0
        for calls in self.story.calls(event):
            # Half an iteration would not be what the story says.
            if not self.referee.allows(calls[0]):
                break
            times += 1
            for call in calls:
                self.referee.make(call)
        if times:
            self.story = replace(self.story, events=(*self.story.events, replace(event, times=times)))


@dataclass(frozen=True)
class Stage:
    trainee: Trainee
    profile: Profile
    where: Where | None = None

    def begin(self, story: Story) -> Performance | None:
        """None if `where` refuses every member."""
        story = allowed(story, self.where)
        return Performance(self.trainee, self.profile, story) if story.members else None
